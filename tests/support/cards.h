static const struct gpu_limits cards[] = {
    {14, 64 << 10, .architecture = 75},
    {108, 163 << 10, .architecture = 80, .bf16 = true},
    {82, 99 << 10, .architecture = 86, .bf16 = true},
    {132, 227 << 10, .architecture = 90, .cluster = 16, .bf16 = true},
    {132, 227 << 10, .architecture = 90, .cluster = 16, .bf16 = true, .warpgroups = true},
    {132, 227 << 10, .architecture = 75, .bf16 = true},
    {170, 99 << 10, .architecture = 120, .cluster = 8, .bf16 = true},
};
