import json
import subprocess
import sys

from tests.history.test_files import SACCT


def history(*arguments):
    command = [sys.executable, "-m", "jointflow", "history", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_file_is_imported_once_and_exported(tmp_path):
    header, _, rows = SACCT.partition("\n")
    (tmp_path / "sacct.txt").write_text(f"{rows}14|cut short\n".replace("|", "\t"))
    columns = header.replace("|", ",").replace("JobName", "JobName%40")
    arguments = (
        "import",
        tmp_path / "sacct.txt",
        "--columns",
        columns,
        "--delimiter",
        "\\t",
        "--timezone",
        "UTC",
    )
    first = history(*arguments, "--json")
    assert [json.loads(first.stdout)[key] for key in ("runs", "added", "skipped")] == [4, 4, 3]
    assert "sacct.txt:7" in first.stderr
    assert "Added 0, updated 0, already known 4." in history(*arguments).stdout
    assert json.loads(history("export", tmp_path / "out.csv", "--json").stdout)["runs"] == 4


def test_bad_input_exits_with_two_and_no_traceback(tmp_path):
    for arguments, said in (
        (("import", tmp_path / "missing.csv"), "no such file"),
        (("import", tmp_path, "--timezone", "Mars/Olympus"), "no time zone"),
        (("export", tmp_path / "out.xlsx"), ".csv or .parquet"),
        (("export", tmp_path / "missing" / "out.csv"), "Can't be written"),
    ):
        result = history(*arguments)
        assert (result.returncode, said in result.stderr, "Traceback" in result.stderr) == (2, True, False)
