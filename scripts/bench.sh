#!/bin/sh
# Builds and runs benchmarks of docs/performance.md, one at a time, and keeps what each prints in
# build/figures/DEVICE. It goes on past a failure, and then fails.
# usage: bench.sh cpu|cuda [NAME...]
set -eu
cd "$(dirname "$0")/.."

device=${1:-}
shared="decode parallel profile prompt matvec matmul experts attention delta_net sample generate drafts dist python scaling soak"
case $device in
cpu) parallel=1,4,16 names="$shared numpy grammar template shared_cores" model=llama-1b:q4_k_m ;;
cuda) parallel=1,4,8,32,128,256 names="$shared models depths graph cublas routes largest torch sample_torch" model=llama-8b:q4_k_m ;;
*) echo "usage: $0 cpu|cuda [NAME...]" >&2 && exit 2 ;;
esac
shift
for name; do
    printf '%s\n' $names | grep -qxF -- "$name" ||
        { echo "no benchmark for $device is named $name; choose from: $names" >&2; exit 2; }
done
# The largest model takes 37 GB of host memory, so it runs only if named.
[ $# -gt 0 ] || set -- $(printf '%s\n' $names | grep -vx largest)

scripts/install-packages.sh build test bench
python=$(scripts/python.sh references)
scripts/build.sh build -DTAMIS_TESTS=ON -DTAMIS_PYTHON=ON -DPython_EXECUTABLE="$(command -v "$python")"
# If the device is missing, this says why.
build/tamis bench --device "$device" --synthetic tiny:q4_0 -p 0 -n 1 -r 1 >/dev/null
[ "$device" = cpu ] || cmake --build build --target cub_sorts
data=${TAMIS_TEST_DATA:-../shared/data}

program() {
    file=build/bench/bench_$1
    shift
    "$file" "$device" "$@"
}

synthetic() {
    build/tamis bench --device "$device" --synthetic "$@"
}

measure() {
    case $1 in
    decode | prompt | experts | attention | delta_net | sample | generate | drafts | dist | soak) program "$1" ;;
    matvec) program matmul tokens=1 ;;
    matmul)
        # The small batches of every type go first, since a large one slows the next few cases.
        for tokens in 4,8,16,32,128 512 4096; do
            program matmul Q4_K Q4_0 Q6_K Q8_0 F16 shape=14336x4096 tokens=$tokens || return
        done
        ;;
    cublas)
        program matmul Q4_K shape=1536x2048 tokens=2,16,32,64,128,256,512,1024,2048,4096,8192 activations=bf16 beside-cublas &&
            program matmul F16 Q4_K shape=14336x4096 tokens=8,32,128,512,4096 activations=f16 beside-cublas
        ;;
    routes)
        (
            export TAMIS_CUDA_ROUTES=sm_86
            program matmul Q4_K shape=14336x4096 tokens=8,32,128,512,4096 && synthetic $model -p 512,4096 -n 128 -r 3
        )
        ;;
    largest) program prompt llama-65b:q4_0 ;;
    models)
        for each in $model llama-8b:q5_k_s llama-7b:q4_0 llama-13b:q4_0 glm4-9b:q4_k_m llama-1b:q4_k_m; do
            synthetic $each -p 512 -n 128 -r 3 || return
        done
        ;;
    depths) synthetic $model -p 0 -n 64 -d 2048,16384 -r 3 ;;
    parallel) synthetic $model -p 0 -d 128 -n 128 -r 3 --parallel $parallel ;;
    graph) synthetic $model -p 0 --decoder graph ;;
    profile) synthetic $model -p 0 --profile ;;
    shared_cores) "$python" bench/shared_cores.py ;;
    template) build/bench/bench_template "$data/ggml-vocab-gpt-2.gguf" "$data"/templates/*.jinja ;;
    numpy) "$python" bench/beside_numpy.py ;;
    grammar) "$python" bench/grammar_beside_llguidance.py ;;
    torch) "$python" bench/beside_torch.py ;;
    sample_torch) "$python" bench/sample_beside_torch.py ;;
    python) "$python" bench/from_python.py --device "$device" ;;
    scaling) "$python" bench/scaling.py "$data/ggml-vocab-gpt-2.gguf" "$data/wiki.test.raw" --device "$device" ;;
    esac
}

logs=build/figures/$device
mkdir -p "$logs"
status=0
for name; do
    start=$(date +%s)
    verdict=ran
    measure "$name" >"$logs/$name.txt" 2>&1 || verdict=FAILED status=1
    echo "$name: $verdict in $(($(date +%s) - start)) s; see $logs/$name.txt"
done
exit $status
