// The toolkit's CUB sorts behind one C function, for beside_torch.py to time. They are slow to compile, so
// they are built only on request.
#include <cub/cub.cuh>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

enum method { RADIX, SEGMENTED, MERGE, RADIX_U32_KEYS, RADIX_U64_KEYS };

struct row_start {
    int columns;
    __host__ __device__ int operator()(int row) const {
        return row * columns;
    }
};

// An argsort of f32 keys, which is given the columns ready-made and so is not charged for them; or a sort of
// integer keys alone. With a NULL workspace it only sets *workspace_bytes. Returns a cudaError_t.
extern "C" int cub_sort(method how, void *workspace, size_t *workspace_bytes, const float *keys,
                        float *sorted, const int *columns, int *indices, int rows, int length,
                        cudaStream_t stream) {
    const auto starts = thrust::make_transform_iterator(thrust::counting_iterator<int>(0), row_start{length});
    switch (how) {
    case RADIX:
        return cub::DeviceRadixSort::SortPairs(workspace, *workspace_bytes, keys, sorted, columns, indices,
                                               length, 0, 32, stream);
    case SEGMENTED:
        return cub::DeviceSegmentedRadixSort::SortPairs(workspace, *workspace_bytes, keys, sorted, columns,
                                                        indices, rows * length, rows, starts, starts + 1, 0,
                                                        32, stream);
    case MERGE:
        return cub::DeviceMergeSort::SortPairsCopy(workspace, *workspace_bytes, keys, columns, sorted,
                                                   indices, length, cuda::std::less<float>(), stream);
    case RADIX_U32_KEYS:
        return cub::DeviceRadixSort::SortKeys(workspace, *workspace_bytes, (const uint32_t *)keys,
                                              (uint32_t *)sorted, length, 0, 32, stream);
    case RADIX_U64_KEYS:
        return cub::DeviceRadixSort::SortKeys(workspace, *workspace_bytes, (const uint64_t *)keys,
                                              (uint64_t *)sorted, length, 0, 64, stream);
    }
    return cudaErrorInvalidValue;
}
