"""What a person does in Prefect's UI. Each step leaves a screenshot in `folder`."""

PATIENCE_MS = 120_000


def start_from_form(page, ui_url, password, deployment_id, folder):
    """Log in, submit a deployment's form as it stands, and return the form's text."""
    page.set_default_timeout(PATIENCE_MS)
    page.locator("input[type=password]").fill(password)
    page.get_by_role("button", name="Login").click()
    page.wait_for_url(lambda url: "login" not in url)
    page.goto(f"{ui_url}/v2/deployments/deployment/{deployment_id}/run")
    form = _text_once_shown(page, "skip_unchanged", folder / "form.png")
    with page.expect_response(lambda response: "create_flow_run" in response.url):
        page.get_by_role("button", name="Submit").click()
    return form


def look_at_run(page, ui_url, flow_run_id, folder):
    """The text of a flow run's tabs of subflows and of artifacts."""
    page.goto(f"{ui_url}/v2/runs/flow-run/{flow_run_id}")
    page.get_by_role("tab", name="Subflow Runs").click()
    subflows = _text_once_shown(page, "train-task", folder / "subflows.png")
    page.get_by_role("tab", name="Artifacts").click()
    return subflows, _text_once_shown(page, "batch-summary", folder / "artifacts.png")


def _text_once_shown(page, words, picture):
    page.get_by_text(words).first.wait_for()
    page.screenshot(path=picture, full_page=True)
    return page.locator("body").inner_text()
