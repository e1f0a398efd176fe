tasks: tasks.yaml
code_folder: code  # snapshotted when the batch starts, and the command's working folder
