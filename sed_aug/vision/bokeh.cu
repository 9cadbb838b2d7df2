// Bokeh on the GPU; torch_backend.py is the definition. The types `Stored` (of images), `Depth`
// and `Real` (of raised colours) are defined in front of this text.
//
// No kernel has barriers or shared memory, so the tests can run this file on the CPU.

#define UNBOUNDED 1.7976931348623157e308

// As in lens.py.
#define SMALLEST_BLUR 1e-9
#define SMALLEST_SPAN 1e-12
#define FARTHEST_FOCUS 1e6

// Three raised colours times the blur size, and that size. A tap is one 16-byte load in float.
struct alignas(16) Pixel {
    Real colour[3];
    Real size;
};

// ---- Depth maps ----

// A thread's share of a map: every `threads`-th pixel from `thread` on.
struct Share {
    long long map, thread, threads;
};

__device__ Share find_share(int blocks_per_map) {
    return {blockIdx.x / blocks_per_map,
            (long long)(blockIdx.x % blocks_per_map) * blockDim.x + threadIdx.x,
            (long long)blocks_per_map * blockDim.x};
}

// Writes each thread's -minimum and maximum of finite values to `partial`, (maps, 2, threads).
extern "C" __global__ void survey_range(const Depth* __restrict__ depth, long long area,
                                        int blocks_per_map, double* __restrict__ partial) {
    const Share share = find_share(blocks_per_map);
    double lowest = UNBOUNDED, highest = -UNBOUNDED;
#pragma unroll 8
    for (long long i = share.thread; i < area; i += share.threads) {
        const double value = depth[share.map * area + i];
        lowest = isfinite(value) && value < lowest ? value : lowest;
        highest = isfinite(value) && value > highest ? value : highest;
    }
    partial[(2 * share.map) * share.threads + share.thread] = -lowest;
    partial[(2 * share.map + 1) * share.threads + share.thread] = highest;
}

__device__ double place_focus(double focus, int relative, double lowest, double highest) {
    const double extent = highest - lowest;
    if (relative) focus = lowest + focus * extent;
    return fmin(fmax(focus, lowest - FARTHEST_FOCUS * extent), highest + FARTHEST_FOCUS * extent);
}

// Writes each thread's smallest distance from the focal plane to `partial`, (images, threads).
extern "C" __global__ void survey_focus(const Depth* __restrict__ depth, long long area,
                                        int blocks_per_map, int maps,
                                        const double* __restrict__ ranges,
                                        const double* __restrict__ focal_planes, int relative,
                                        double* __restrict__ partial) {
    const Share share = find_share(blocks_per_map);
    const long long image = share.map, map = image % maps;
    const double lowest = -ranges[2 * map], highest = ranges[2 * map + 1];
    const double focus = place_focus(focal_planes[image], relative, lowest, highest);
    double smallest = fabs(lowest - focus);
#pragma unroll 8
    for (long long i = share.thread; i < area; i += share.threads) {
        const double gap = fabs(depth[map * area + i] - focus);
        smallest = gap < smallest ? gap : smallest;
    }
    partial[image * share.threads + share.thread] = smallest;
}

__device__ double signed_power(double value, double power) {
    if (power == 2) return value * fabs(value);
    return power == 1 ? value : copysign(pow(fabs(value), power), value);
}

// `focal_plane` and `gap` are null without a focal plane.
__device__ float blur_size(double value, const double* range, const double* focal_plane,
                           const double* gap, int relative, double power) {
    const double lowest = -range[0], highest = range[1];
    if (!(lowest < highest)) return 0;
    if (!isfinite(value)) value = lowest;
    double bottom = lowest, top = highest;
    if (focal_plane) {
        const double focus = place_focus(*focal_plane, relative, lowest, highest);
        value = highest - fabs(value - focus);
        bottom = highest - fmax(fabs(lowest - focus), fabs(highest - focus));
        top = highest - *gap;
    }
    const double scale = 1 / fmax(fmax(fabs(bottom), fabs(top)), 1e-300);
    top = signed_power(top * scale, power);
    const double span = top - signed_power(bottom * scale, power);
    if (!(span > SMALLEST_SPAN)) return 0;
    const double size = (top - signed_power(value * scale, power)) / span;
    return size > SMALLEST_BLUR ? (float)size : 0.0f;
}

// ---- Pixels ----

// A plane is up to three channels of one image. Blocks are tiles, numbered plane by plane.
struct Place {
    bool inside;
    int x, y, image, first_channel;
    long long pixel, plane_start;
};

__device__ Place find_place(int channels, int height, int width) {
    const unsigned across = (width + blockDim.x - 1) / blockDim.x;
    const unsigned down = (height + blockDim.y - 1) / blockDim.y;
    const unsigned plane = blockIdx.x / (across * down), tile = blockIdx.x % (across * down);
    const unsigned planes_per_image = (channels + 2) / 3;
    Place place;
    place.x = tile % across * blockDim.x + threadIdx.x;
    place.y = tile / across * blockDim.y + threadIdx.y;
    place.inside = place.x < width && place.y < height;
    place.image = plane / planes_per_image;
    place.first_channel = plane % planes_per_image * 3;
    place.pixel = (long long)place.y * width + place.x;
    place.plane_start = (long long)plane * height * width;
    return place;
}

// `depth` is null for an even blur; `focal_planes` and `gaps` are null without a focal plane.
extern "C" __global__ void raise_colours(
    int channels, int height, int width, const Stored* __restrict__ images,
    long long channel_stride, long long pixel_stride, Real white, Real gain, Real power,
    const Depth* __restrict__ depth, int maps, const double* __restrict__ ranges,
    const double* __restrict__ focal_planes, const double* __restrict__ gaps, int relative,
    double depth_power, Pixel* __restrict__ out) {
    const Place place = find_place(channels, height, width);
    if (!place.inside) return;
    const long long area = (long long)height * width, map = place.image % maps;
    Pixel pixel = {{0, 0, 0}, 1};
    if (depth) {
        pixel.size = blur_size(depth[map * area + place.pixel], ranges + 2 * map,
                               focal_planes ? focal_planes + place.image : nullptr,
                               focal_planes ? gaps + place.image : nullptr, relative, depth_power);
    }
    const long long start = place.image * area * channels + place.pixel * pixel_stride;
#pragma unroll
    for (int lane = 0; lane < 3; ++lane) {
        const int channel = place.first_channel + lane;
        if (channel >= channels) continue;
        const Real value = images[start + channel * channel_stride];
        pixel.colour[lane] = pow(fmin(fmax(value, (Real)0), white) * gain, power) * pixel.size;
    }
    out[place.plane_start + place.pixel] = pixel;
}

// A double as the sum of two floats. Its multiples round to float as the double's do, which keeps
// exact halves exact without double arithmetic for each tap.
struct Spacing {
    float high, low;
    __device__ Spacing(double value) : high((float)value), low((float)(value - (float)value)) {}
    __device__ float times(float step) const { return fmaf(step, high, step * low); }
};

__device__ void add_tap(Pixel& sum, const Pixel* __restrict__ plane, int x, int y, int height,
                        int width) {
    Pixel tap = {{0, 0, 0}, 0};
    if ((unsigned)x < (unsigned)width && (unsigned)y < (unsigned)height) tap = plane[y * width + x];
    for (int lane = 0; lane < 3; ++lane) sum.colour[lane] += tap.colour[lane];
    sum.size += tap.size;
}

__device__ bool has_taps_elsewhere(const Pixel& pixel, double radius) {
    return (float)pixel.size * (float)radius > 0.5f;
}

// The weighted mean of a pixel's taps, weighted again by its own size.
__device__ Pixel average_along(const Pixel* __restrict__ plane, const Pixel& own, const Place& place,
                               int height, int width, double unit_x, double unit_y, double radius,
                               int num_samples) {
    const int half = num_samples / 2, pairs = (num_samples - 1) / 2;
    const Spacing spacing_x(unit_x * radius / half), spacing_y(unit_y * radius / half);
    const float size = (float)own.size;
    Pixel sum = own;
    // Rounding is symmetric, so taps come in pairs. An even count has one more tap behind.
    float step = 1;
#pragma unroll 5
    for (int pair = 0; pair < pairs; ++pair, ++step) {
        const int dx = (int)rintf(size * spacing_x.times(step));
        const int dy = (int)rintf(size * spacing_y.times(step));
        add_tap(sum, plane, place.x - dx, place.y - dy, height, width);
        add_tap(sum, plane, place.x + dx, place.y + dy, height, width);
    }
    if (pairs < half) {
        add_tap(sum, plane, place.x - (int)rintf(size * spacing_x.times(step)),
                place.y - (int)rintf(size * spacing_y.times(step)), height, width);
    }
    const Real weight = own.size / sum.size;
    for (int lane = 0; lane < 3; ++lane) sum.colour[lane] *= weight;
    sum.size = own.size;
    return sum;
}

extern "C" __global__ void blur_pass(int channels, int height, int width,
                                     const Pixel* __restrict__ pixels, double unit_x, double unit_y,
                                     const double* __restrict__ radii, int num_samples,
                                     Pixel* __restrict__ out) {
    const Place place = find_place(channels, height, width);
    if (!place.inside) return;
    const Pixel* plane = pixels + place.plane_start;
    const double radius = radii[place.image];
    Pixel pixel = plane[place.pixel];
    if (has_taps_elsewhere(pixel, radius)) {
        pixel = average_along(plane, pixel, place, height, width, unit_x, unit_y, radius,
                              num_samples);
    }
    out[place.plane_start + place.pixel] = pixel;
}

// The third pass, its mean with the second, and the way back to stored colours.
extern "C" __global__ void last_pass(
    int channels, int height, int width, const Pixel* __restrict__ pixels, double unit_x,
    double unit_y, const double* __restrict__ radii, int num_samples,
    const Stored* __restrict__ images, long long channel_stride, long long pixel_stride, Real white,
    Real gain, Real power, Real darkest, Stored* __restrict__ out) {
    const Place place = find_place(channels, height, width);
    if (!place.inside) return;
    const Pixel* plane = pixels + place.plane_start;
    const double radius = radii[place.image];
    const Pixel second = plane[place.pixel];
    const bool blurred = has_taps_elsewhere(second, radius);
    Pixel third = second;
    if (blurred) {
        third = average_along(plane, second, place, height, width, unit_x, unit_y, radius,
                              num_samples);
    }
    const long long area = (long long)height * width;
    const long long start = place.image * area * channels + place.pixel * pixel_stride;
#pragma unroll
    for (int lane = 0; lane < 3; ++lane) {
        const int channel = place.first_channel + lane;
        if (channel >= channels) continue;
        const long long index = start + channel * channel_stride;
        const Real mean = blurred ? (second.colour[lane] + third.colour[lane]) / (2 * second.size) : 0;
        if (mean > darkest) {
            const Real value = fmin(pow(mean, 1 / power) / gain, white);
            out[index] = (Stored)(sizeof(Stored) == 1 ? rint(value) : value);
        } else {
            out[index] = images[index];
        }
    }
}
