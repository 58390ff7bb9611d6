# A short tour of Berth, for `make demo`.
set -eu
queues="--queues examples/queues.yaml"

show() {
    printf '\n\n# %s\n$ %s\n\n' "$1" "$2"
    $2
}

show "Two teams share six nodes. A gang of four starts whole, and two pods wait." \
    "berth simulate examples/cluster $queues"
show "Why does this one wait, and what would help?" \
    "berth explain shop/etl -f examples/cluster $queues"
show "And this one, although a GPU is free?" \
    "berth explain research/notebook -f examples/cluster $queues"
show "A day of batch work on the same nodes, in virtual time." \
    "berth simulate examples/cluster/nodes.yaml examples/day.yaml $queues --report report.html"
show "A larger fleet is filled three ways. How many of its GPUs stay idle?" \
    "python -m benchmarks.gpus --nodes 30 --seeds 1 --gpus shared"
printf '\n\n# Open report.html in a browser. For the dashboard:\n$ .venv/bin/berth ui -f examples/cluster %s\n' "$queues"
