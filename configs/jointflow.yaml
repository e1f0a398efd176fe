# An example site. Paths are relative to this file, and every key but `tasks` is optional.
# docs/configuration.md lists them all.
version: 1

tasks: tasks.yaml
inventory: gpus.yaml          # default: this machine
reference: yarn-gput1000.csv  # default: the bundled copy of this file

# The task file keeps its datasets on drive D:. Say where that drive is on this machine.
path_map:
  "D:/": /mnt/d

queue:
  policy: learned             # or fifo, or makespan

schedule:
  train: "0 22 * * *"
  analyse: "0 7 * * *"
  # timezone: Asia/Shanghai   # default: this machine's

# The default store is an embedded S3 server. To use your own:
# store:
#   url: s3://bucket/prefix
#   endpoint_url: https://obs.example
#   access_key_id: ${OBS_ACCESS_KEY}
#   secret_access_key: ${OBS_SECRET_KEY}

# Each cluster has the whole inventory unless it selects a part:
# clusters:
#   "1790300942428540928": {select: {owner: campus}}
#   "1790300942428540929": {select: {owner: group}}

# Run your own program for the datasets of one son_code_id:
# code:
#   1217: {command: [python, train.py], code_folder: src}

# notify: ["json://hooks.example/lab"]
