// A program of primitives on the GPU; program.py has the records, and the primitives' own `run`
// methods are the definition. The type `Real` is defined in front of this text.
//
// A thread works out one value by following a stretch of ops back to its source, so nothing in
// between is stored. A stretch has at most one op that reads several values: its branch.
// No kernel has barriers or shared memory, so the tests can run this file on the CPU.

typedef long long Long;

enum Code { ROLL, ERASE, WINDOW, GAIN, BLEND, RESTYLE, DROP, MEASURE, SETTLE };
enum Mode {
    PLAIN, NON_NEGATIVE, UNION, INTERSECTION, LOG_ENERGY, AMPLITUDE_ENERGY, MOMENTS, MOMENTS_IN_DB,
    QUIETEST, LEAST_POSITIVE, MEAN, ACTIVITY, LOG_VALUES
};

#define NO_SLOT (-1)
#define SILENT (-1)
#define UNBOUNDED 1.7976931348623157e308
#define NEPERS_PER_DB 0.23025850929940458  // as in scale.py
#define SILENT_CLIP_LEVEL 1e-10            // as in bands.py
#define CUBIC Real(-0.75)

struct Op {
    double number, extent;
    int code, mode, roles, across_bands, draw, slot, level, lengthens;
};
struct Draw {
    float amount, place;
    int partner, chosen;
};
struct Placement {
    Long active, length, valid, first, second;
};

__device__ Long thread_number() { return (Long)blockIdx.x * blockDim.x + threadIdx.x; }

// ---- Where each op acts in each clip: the arithmetic of axis_maps.py ----

__device__ Long smaller(Long a, Long b) { return a < b ? a : b; }
__device__ Long larger(Long a, Long b) { return a > b ? a : b; }
__device__ Long floored(Long a, Long b) { return a / b - (a % b < 0); }
__device__ Long wrapped(Long a, Long b) { return a - floored(a, b) * b; }
__device__ Long rounded_up(Long a, Long b) { return (a + b - 1) / b; }
__device__ Long nearest(Long a, Long b) { return floored(2 * a + b, 2 * b); }
__device__ Long placed(float place, Long room) {
    return smaller((Long)(place * (float)(room + 1)), room);
}

// The signal's size and valid length along a map's axis, and the stream's own size.
struct Axis {
    Long size, valid, frames;
    __device__ Long own_valid() const { return rounded_up(valid * frames, size); }
};

__device__ Long roll_distance(float shift, Long grid, Axis axis) {
    const Long steps = (Long)rintf(shift * (float)axis.valid * (float)((double)grid / axis.size));
    if (axis.frames % grid == 0 && axis.valid * grid % axis.size == 0)
        return wrapped(steps * (axis.frames / grid), axis.own_valid());
    const Long signal_distance = wrapped(nearest(steps * axis.size, grid), axis.valid);
    const Long excess = axis.own_valid() * axis.size - axis.valid * axis.frames;
    return nearest(2 * signal_distance * axis.frames + excess, 2 * axis.size) % axis.own_valid();
}

__device__ void set_span(Placement& here, Draw draw, Long grid, Axis axis) {
    const Long steps = rounded_up(axis.valid * grid, axis.size), valid = axis.own_valid();
    const Long width = larger((Long)rintf(draw.amount * (float)steps), draw.amount > 0 && steps > 1);
    const Long first = placed(draw.place, steps - width), end = first + width;
    here.first = first == steps ? valid : smaller(nearest(first * axis.frames, grid), valid);
    here.second = end == steps ? valid : smaller(nearest(end * axis.frames, grid), valid);
}

__device__ void set_window(Placement& here, Draw draw, double canvas_share, Long valid) {
    here.second = larger((Long)(draw.amount * (float)valid), 1);
    if (canvas_share > UNBOUNDED) return;  // a stretch, which starts with the clip
    const Long canvas = larger((Long)((float)valid * (float)canvas_share), valid);
    here.second = smaller(here.second, canvas);
    here.first = placed(draw.place, canvas - here.second) - (canvas - valid) / 2;
}

__device__ Long nearest_in_window(Long position, Placement window, bool uncovers, Axis axis) {
    const Long end = 2 * axis.frames * axis.valid;
    const Long middle = position * axis.size + smaller((position + 1) * axis.size, end / 2);
    Long time = (2 * window.first + 1) * axis.frames +
                floored((middle - axis.frames) * (window.second - 1), larger(axis.valid - 1, 1));
    if (!uncovers) time = larger(smaller(time, end - 1), 0);
    return time >= 0 && time < end ? time / (2 * axis.size) : SILENT;
}

// The lengths after a blend. `draws` is that blend's row.
extern "C" __global__ void lengthen(const Draw* draws, const Long* before, int clips, Long* after) {
    const Long clip = thread_number();
    if (clip >= clips) return;
    const bool grows = draws[clip].chosen && before[clip] > 0;
    after[clip] = grows ? larger(before[clip], before[draws[clip].partner]) : before[clip];
}

// A thread for each op, and one more, and each clip. `lengths` is (blends + 1, clips), or null.
extern "C" __global__ void place(const Op* ops, int count, const Draw* draws, const Long* lengths,
                                 int clips, int role, Long signal_frames, Long frames, int bands,
                                 Placement* placements) {
    const Long index = thread_number() / clips, clip = thread_number() % clips;
    if (index > count) return;
    for (int before = 0; lengths && before < index; ++before)
        lengths += ops[before].lengthens * clips;
    const Long length = lengths ? lengths[clip] : signal_frames;
    Placement here = {0, length, rounded_up(length * frames, signal_frames), 0, 0};
    if (index < count) {
        const Op op = ops[index];
        const Draw draw = draws[(Long)op.draw * clips + clip];
        const bool pairs = op.code == BLEND || op.code == RESTYLE;
        const bool heard = length > 0 && !(pairs && lengths && lengths[draw.partner] == 0);
        here.active = (op.roles & role) && draw.chosen && heard;
        const Axis axis = op.across_bands ? Axis{bands, bands, bands}
                                          : Axis{signal_frames, length, frames};
        if (here.active && op.code == ROLL)
            here.first = roll_distance(draw.amount, (Long)op.extent, axis);
        if (here.active && op.code == ERASE) set_span(here, draw, (Long)op.extent, axis);
        if (here.active && op.code == WINDOW) set_window(here, draw, op.extent, axis.valid);
    }
    placements[thread_number()] = here;
}

// ---- Values ----

// `stretch` holds `count` op numbers, a byte each from the lowest up, counted from `first_op`.
// `branch` is the place among them of the one that branches, or `count`.
#define STREAM_PARAMETERS                                                                      \
    const Op *__restrict__ ops, const Draw *__restrict__ draws, const float *__restrict__ gains, \
        const Placement *__restrict__ placements, const double *__restrict__ scale,            \
        const double *statistics, const double *levels, int clips, int rows, Long frames,      \
        int bands, Long signal_frames, const Real *__restrict__ source, int first_op,          \
        unsigned long long stretch, int count, int branch
#define STREAM                                                                                 \
    Stream {                                                                                   \
        ops, draws, gains, placements, scale, statistics, levels, clips, rows, frames, bands,  \
            signal_frames, source, first_op, stretch, count, branch                            \
    }

__device__ Real mixed(Real own, Real other, Real weight) {
    return weight < Real(0.5) ? other + (own - other) * weight : own + (other - own) * (1 - weight);
}

// ---- The logarithm of digital silence: the arithmetic of log_silence.py ----

__device__ bool is_silent(Real value) { return fabs((double)value) > UNBOUNDED; }
__device__ double silence(double slope) { return slope < 0 ? -log(0.0) : log(0.0); }
__device__ Real attenuation(Real weight, double slope) {
    return weight > 0 ? log(weight) * (Real)(slope / NEPERS_PER_DB) : (Real)silence(slope);
}

__device__ Real mixed_with_silence(Real own, Real other, Real weight, double own_slope,
                                   double other_slope) {
    if (is_silent(own)) return other + attenuation(1 - weight, other_slope);
    return is_silent(other) ? own + attenuation(weight, own_slope) : mixed(own, other, weight);
}

__device__ Real cubic(Real distance, bool near) {
    return near ? ((CUBIC + 2) * distance - (CUBIC + 3)) * distance * distance + 1
                : CUBIC * (distance - 1) * (distance - 2) * (distance - 2);
}

struct Stream {
    const Op* ops;
    const Draw* draws;
    const float* gains;
    const Placement* placements;
    const double *scale, *statistics, *levels;
    int clips, rows;
    Long frames;
    int bands;
    Long signal_frames;
    const Real* source;
    int first_op;
    unsigned long long stretch;
    int count, branch;

    __device__ int index(int at) const { return first_op + (int)(stretch >> 8 * at & 255); }
    __device__ const Placement& placement(int index, int clip) const {
        return placements[(Long)index * clips + clip];
    }
    __device__ const double* statistic(int slot, int clip, int row) const {
        return statistics + 2 * (((Long)slot * clips + clip) * rows + row);
    }
    __device__ Real fill(const Op& op, int clip) const {
        return (Real)(op.level == NO_SLOT ? op.number : levels[(Long)op.level * clips + clip]);
    }

    __device__ Long source_of(const Op& op, const Placement& here, Long position, Long valid) const {
        if (op.code == ROLL) return position - here.first + (position < here.first ? valid : 0);
        if (op.code == ERASE)
            return position >= here.first && position < here.second ? SILENT : position;
        return nearest_in_window(position, here, op.extent > 1, {signal_frames, here.length, frames});
    }

    // Takes `time` back through the ops at [from, to), and returns the place after the one that
    // silenced it, or `from`.
    __device__ int trace(int from, int to, int clip, Long& time) const {
        for (int at = to; at > from; --at) {
            const Op& op = ops[index(at - 1)];
            const Placement& here = placement(index(at - 1), clip);
            if (op.code > WINDOW || !here.active) continue;
            time = source_of(op, here, time, here.valid);
            if (time == SILENT) return at;
        }
        return from;
    }

    // Takes a value forward through those ops at [from, to) that leave it where it is.
    __device__ Real changed(int from, int to, int clip, int row, Real value) const {
        for (int at = from; at < to; ++at) {
            const Op& op = ops[index(at)];
            if (op.code <= WINDOW || !placement(index(at), clip).active) continue;
            if (op.code == GAIN) {
                const Real db = gains[((Long)op.slot * clips + clip) * bands + row % bands];
                value = op.number != 0 ? value * exp(db * (Real)op.number)
                                       : value + db * (Real)scale[2 * clip];
            } else if (op.code == RESTYLE) {
                value = restyled(op, clip, row, value);
            } else if (*statistic(op.slot, clip, row) != 0 && *statistic(op.slot + 1, clip, row) == 0) {
                value = 0;
            }
        }
        return value;
    }

    __device__ Real restyled(const Op& op, int clip, int row, Real value) const {
        const Draw& draw = draws[(Long)op.draw * clips + clip];
        const double *own = statistic(op.slot, clip, row), *other = statistic(op.slot, draw.partner, row);
        if (own[1] == 0 || other[1] == 0) return value;  // one of the bands is all silence
        const Real mean = (Real)own[0], deviation = (Real)own[1];
        const Real ratio = mixed(deviation, (Real)other[1], draw.amount) / deviation;
        const Real new_mean = mixed(mean, (Real)other[0], draw.amount);
        if (op.mode == MOMENTS_IN_DB) {
            const Real ceiling = sizeof(Real) == 4 ? 88 : 709;
            return value > 0 ? exp(fmin((log(value) - mean) * ratio + new_mean, ceiling)) : 0;
        }
        value = (value - mean) * ratio + new_mean;
        return op.mode == NON_NEGATIVE && value < 0 ? 0 : value;
    }

    __device__ Real before_branch(int clip, int row, Long time) const {
        const int at = trace(0, branch, clip, time);
        const Real value = at > 0 ? fill(ops[index(at - 1)], clip)
                                  : source[((Long)clip * rows + row) * frames + time];
        return changed(at, branch, clip, row, value);
    }

    __device__ Real blended(const Op& op, int clip, int row, Long time) const {
        const Draw& draw = draws[(Long)op.draw * clips + clip];
        const Real weight = draw.amount;
        Real sides[2];
        for (int side = 0; side < 2; ++side) {
            const int which = side ? draw.partner : clip;
            const bool ended = time >= placement(index(branch), which).valid;
            sides[side] = ended ? fill(op, which) : before_branch(which, row, time);
            if (op.mode == LOG_ENERGY)
                sides[side] = (sides[side] - (Real)scale[2 * which + 1]) *
                                  (Real)(NEPERS_PER_DB / scale[2 * which]) +
                              log(side ? 1 - weight : weight);
        }
        const Real own = sides[0], other = sides[1];
        if (op.mode == UNION) return fmax(own, other);
        if (op.mode == INTERSECTION) return fmin(own, other);
        if (op.mode == AMPLITUDE_ENERGY) return sqrt(mixed(own * own, other * other, weight));
        if (op.mode == LOG_VALUES)
            return mixed_with_silence(own, other, weight, scale[2 * clip], scale[2 * draw.partner]);
        if (op.mode != LOG_ENERGY) return mixed(own, other, weight);
        const Real gap = own == other ? 0 : fabs(own - other);  // not NaN, if both are silent
        const Real log_power = fmax(own, other) + log1p(exp(-gap));
        return log_power * (Real)(scale[2 * clip] / NEPERS_PER_DB) + (Real)scale[2 * clip + 1];
    }

    // A map of frequency, or a window in time that interpolates.
    __device__ Real resampled(const Op& op, int clip, int row, Long time) const {
        const Placement& here = placement(index(branch), clip);
        const int band = row % bands;
        const Long position = op.across_bands ? band : time, valid = op.across_bands ? bands : here.valid;
        if (op.code != WINDOW) {
            const Long from = source_of(op, here, position, valid);
            return from == SILENT ? fill(op, clip) : before_branch(clip, row - band + (int)from, time);
        }
        const Long gaps = larger(valid - 1, 1), scaled = position * (here.second - 1);
        const Long below = scaled / gaps;
        const Real fraction = (Real)(scaled - below * gaps) / (Real)gaps;
        Real sum = 0, below_value = 0, above_value = 0;
        bool met_silence = false;
        for (int step = -1; step <= 2; ++step) {
            const Long from = here.first + smaller(larger(below + step, 0), here.second - 1);
            const Real value = from < 0 || from >= valid ? fill(op, clip)
                               : op.across_bands ? before_branch(clip, row - band + (int)from, time)
                                                 : before_branch(clip, row, from);
            sum += value * cubic(fabs(fraction - step), step == 0 || step == 1);
            met_silence |= is_silent(value);
            if (step == 0) below_value = value;
            if (step == 1) above_value = value;
        }
        if (op.mode == LOG_VALUES && met_silence) {
            const Real near = cubic(fraction, true), weight = near / (near + cubic(1 - fraction, true));
            return mixed_with_silence(below_value, above_value, weight, scale[2 * clip], scale[2 * clip]);
        }
        return op.mode == NON_NEGATIVE && sum < 0 ? 0 : sum;
    }

    // The value after the whole stretch, at a valid `time`.
    __device__ Real value(int clip, int row, Long time) const {
        if (branch == count) return before_branch(clip, row, time);
        const int at = trace(branch + 1, count, clip, time);
        const Op& op = ops[index(at - 1)];
        const Real result = at > branch + 1                           ? fill(op, clip)
                            : !placement(index(branch), clip).active ? before_branch(clip, row, time)
                            : op.code == BLEND                       ? blended(op, clip, row, time)
                                                                     : resampled(op, clip, row, time);
        return changed(at, count, clip, row, result);
    }
};

// A thread for each value, in `blocks_per_row` blocks for each row. `end` is the next op.
extern "C" __global__ void transform(STREAM_PARAMETERS, int end, int blocks_per_row,
                                     Real* __restrict__ target) {
    const int line = blockIdx.x / blocks_per_row, clip = line / rows;
    const Long time = (Long)(blockIdx.x % blocks_per_row) * blockDim.x + threadIdx.x;
    if (time >= frames) return;
    const Stream stream = STREAM;
    const Long at = line * frames + time;
    const bool valid = time < stream.placement(end, clip).valid;
    target[at] = valid ? stream.value(clip, line % rows, time) : source[at];
}

// ---- Statistics ----

__device__ bool takes_least(int mode) {
    return mode == QUIETEST || mode == LEAST_POSITIVE || mode == ACTIVITY;
}

// For the MEASURE at `index`: `lanes` threads for each row, each writing to `partial`
// its least value or its sum, its sum of squares, and how many values those sums hold.
extern "C" __global__ void measure(STREAM_PARAMETERS, int index, int lanes,
                                   double* __restrict__ partial) {
    const Long line = thread_number() / lanes;
    if (line >= (Long)clips * rows) return;
    const Stream stream = STREAM;
    const Op& op = ops[index];
    const int clip = (int)(line / rows), row = (int)(line % rows);
    const Placement& here = stream.placement(index, clip);
    double first = takes_least(op.mode) ? UNBOUNDED : 0, second = 0, heard = 0;
    for (Long time = thread_number() % lanes; here.active && time < here.valid; time += lanes) {
        Real value = stream.value(clip, row, time);
        if (op.mode == MOMENTS_IN_DB) value = log(fmax(value, stream.fill(op, clip)));
        if (op.mode == QUIETEST) {
            first = fmin(first, (double)(scale[2 * clip] < 0 ? -value : value));
        } else if (takes_least(op.mode)) {
            first = value > 0 ? fmin(first, (double)value) : first;
        } else if (!is_silent(value)) {
            heard += 1;
            first += value;
            second += (double)value * value;
        }
    }
    partial[3 * thread_number()] = first;
    partial[3 * thread_number() + 1] = second;
    partial[3 * thread_number() + 2] = heard;
}

// A thread for each row joins its lanes. `index` is that of the MEASURE.
extern "C" __global__ void join_lanes(const Op* ops, int index, int clips, int rows, int lanes,
                                      const double* partial, double* statistics) {
    const Long line = thread_number();
    if (line >= (Long)clips * rows) return;
    const Op& op = ops[index];
    double first = takes_least(op.mode) ? UNBOUNDED : 0, second = 0, heard = 0;
    for (Long lane = line * lanes; lane < (line + 1) * lanes; ++lane) {
        first = takes_least(op.mode) ? fmin(first, partial[3 * lane]) : first + partial[3 * lane];
        second += partial[3 * lane + 1];
        heard += partial[3 * lane + 2];
    }
    if (op.mode == ACTIVITY) first = first < UNBOUNDED;
    if (op.mode == MEAN) second = heard;
    if ((op.mode == MOMENTS || op.mode == MOMENTS_IN_DB) && heard > 0) {
        const double eps = op.mode == MOMENTS ? op.number : op.number * op.extent * op.extent;
        second = sqrt(fmax(second - first * first / heard, 0.0) / fmax(heard - 1, 1.0) + eps);
        first /= heard;
    }
    double* result = statistics + 2 * ((Long)op.slot * clips * rows + line);
    result[0] = first;
    result[1] = second;
}

// For the SETTLE at `index`: a thread for each clip.
extern "C" __global__ void settle(const Op* ops, int index, int clips, int rows,
                                  const double* scale, const double* statistics, double* levels) {
    const Long clip = thread_number();
    if (clip >= clips) return;
    const Op& op = ops[index];
    const double* own = statistics + 2 * ((Long)op.slot * clips + clip) * rows;
    double total = 0, heard = 0, lowest = UNBOUNDED;
    for (int row = 0; row < rows; ++row) {
        total += op.mode == MEAN ? own[2 * row] : 0;
        heard += own[2 * row + 1];
        lowest = fmin(lowest, own[2 * row]);
    }
    levels[(Long)op.slot * clips + clip] = op.mode == MEAN       ? (heard > 0 ? total / heard : silence(scale[2 * clip]))
                                           : op.mode == QUIETEST ? (scale[2 * clip] < 0 ? -lowest : lowest)
                                           : lowest < UNBOUNDED  ? lowest
                                                                 : SILENT_CLIP_LEVEL;
}
