// A program of ops on the GPU. program.py has the records, and each primitive's `transform_signal`
// is the definition. The type `Real` is defined in front of this text.
//
// A thread computes one value by following a range of ops back to its source, so nothing in
// between is stored. A range has at most one op that reads several values: its branch.
// No kernel has barriers or shared memory, so the tests can run this file on the CPU.

typedef long long Long;

enum Opcode {
    ROLL, ERASE, WINDOW, WARP, PINNED_WARP, GAIN, RAMP, NOISE, BLEND, SPLICE, RESTYLE, MEASURE, REDUCE
};
enum Mode {
    PLAIN, NON_NEGATIVE, LOG_VALUES, LOG_ENERGY, AMPLITUDE_ENERGY, MOMENTS, MOMENTS_IN_DB, QUIETEST,
    LEAST_POSITIVE, MEAN, TOTAL, RECTANGLE
};

#define NO_SLOT (-1)
#define SILENT (-1)
#define UNBOUNDED 1.7976931348623157e308
#define NEPERS_PER_DB 0.23025850929940458  // as in scale.py
#define SILENT_CLIP_LEVEL 1e-10            // as in levels.py
#define CUBIC Real(-0.75)

struct Op {
    double number, nepers_per_db;
    int code, mode, across_bands, draw, slot, level;
};
struct Placement {
    Long active, valid, partner, first, second;
};

// `source` is the signal before `first_op`, and the kernel computes the signal before `end`.
// `branch` is the op between them that reads several values, or `end`.
#define SIGNAL_PARAMETERS                                                                      \
    const Op *__restrict__ ops, const Placement *__restrict__ placements,                      \
        const float *__restrict__ numbers, const float *__restrict__ gains,                    \
        const float *__restrict__ noise_powers, const Long *__restrict__ noise_starts,         \
        const double *__restrict__ scale, const double *statistics, const double *levels,      \
        int clips, int rows, Long frames, int bands, const Real *__restrict__ source,          \
        int first_op, int branch, int end
#define SIGNAL                                                                                 \
    Signal {                                                                                   \
        ops, placements, numbers, gains, noise_powers, noise_starts, scale, statistics,        \
            levels, clips, rows, frames, bands, source, first_op, branch, end                  \
    }

__device__ Long thread_number() { return (Long)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ Long smaller(Long a, Long b) { return a < b ? a : b; }
__device__ Long larger(Long a, Long b) { return a > b ? a : b; }

__device__ Real mixed(Real own, Real other, Real weight) {
    return weight < Real(0.5) ? other + (own - other) * weight : own + (other - own) * (1 - weight);
}

// ---- The logarithm of digital silence: the arithmetic of silence.py ----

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

__device__ Real log_of_sum(Real one, Real other) {
    const Real gap = one == other ? 0 : fabs(one - other);  // not NaN, if both are silent
    return fmax(one, other) + log1p(exp(-gap));
}

__device__ Real cubic(Real distance, bool near) {
    return near ? ((CUBIC + 2) * distance - (CUBIC + 3)) * distance * distance + 1
                : CUBIC * (distance - 1) * (distance - 2) * (distance - 2);
}

struct Signal {
    const Op* ops;
    const Placement* placements;
    const float *numbers, *gains, *noise_powers;
    const Long* noise_starts;
    const double *scale, *statistics, *levels;
    int clips, rows;
    Long frames;
    int bands;
    const Real* source;
    int first_op, branch, end;

    __device__ Real number(const Op& op, int clip, int index = 0) const {
        return numbers[(Long)(op.draw + index) * clips + clip];
    }
    __device__ const Placement& placement(int index, int clip) const {
        return placements[(Long)index * clips + clip];
    }
    __device__ const double* statistic(int slot, int clip, int row) const {
        return statistics + 2 * (((Long)slot * clips + clip) * rows + row);
    }
    __device__ Real fill(const Op& op, int clip) const {
        return (Real)(op.level == NO_SLOT ? op.number : levels[(Long)op.level * clips + clip]);
    }

    __device__ Real to_nepers(Real value, int clip) const {
        return (value - (Real)scale[2 * clip + 1]) * (Real)(NEPERS_PER_DB / scale[2 * clip]);
    }
    __device__ Real from_nepers(Real log_power, int clip) const {
        return log_power * (Real)(scale[2 * clip] / NEPERS_PER_DB) + (Real)scale[2 * clip + 1];
    }

    // For a ROLL or an ERASE.
    __device__ Long source_of(const Op& op, const Placement& here, Long position, Long valid) const {
        if (op.code == ROLL) return position - here.first + (position < here.first ? valid : 0);
        return position >= here.first && position < here.second ? SILENT : position;
    }

    // Takes `time` back through the ops [from, to). Returns the op after the one that silenced it,
    // or `from`.
    __device__ int trace(int from, int to, int clip, int row, Long& time) const {
        for (int at = to - 1; at >= from; --at) {
            if (ops[at].code > ERASE) continue;
            if (ops[at].mode == RECTANGLE &&
                (row % bands < number(ops[at], clip) || row % bands >= number(ops[at], clip, 1)))
                continue;
            const Placement& here = placement(at, clip);
            if (here.active) time = source_of(ops[at], here, time, here.valid);
            if (time == SILENT) return at + 1;
        }
        return from;
    }

    // Takes a value forward through those ops in [from, to) that leave it where it is. It ends up
    // at `last_time`.
    __device__ Real changed(int from, int to, int clip, int row, Long last_time, Real value) const {
        for (int at = from; at < to; ++at) {
            const Op& op = ops[at];
            if (op.code < GAIN || op.code > RESTYLE) continue;
            const Placement& here = placement(at, clip);
            if (!here.active) continue;
            if (op.code == GAIN) {
                const Real db = gains[((Long)op.draw * clips + clip) * bands + row % bands];
                value = amplified(op, clip, db, value);
            } else if (op.code == RESTYLE) {
                value = restyled(op, clip, (int)here.partner, row, value);
            } else {
                Long time = last_time;
                trace(at + 1, to, clip, row, time);
                value = op.code == RAMP ? amplified(op, clip, ramp(op, here, clip, time), value)
                                        : with_noise(op, here, clip, row, time, value);
            }
        }
        return value;
    }

    __device__ Real amplified(const Op& op, int clip, Real db, Real value) const {
        return op.nepers_per_db != 0 ? value * exp(db * (Real)op.nepers_per_db)
                                     : value + db * (Real)scale[2 * clip];
    }

    __device__ Real ramp(const Op& op, const Placement& here, int clip, Long time) const {
        const Real since_start = ((Real)time + Real(0.5)) / (Real)here.valid - number(op, clip, 2);
        const Real progress = since_start / fmax(number(op, clip, 3), Real(1e-9));
        return mixed(number(op, clip, 1), number(op, clip), fmin(fmax(progress, Real(0)), Real(1)));
    }

    __device__ Real with_noise(const Op& op, const Placement& here, int clip, int row, Long time,
                               Real value) const {
        const Long start = noise_starts[((Long)op.slot * clips + clip) * rows + row];
        const double mean_power = levels[(Long)op.level * clips + clip] / (here.valid * rows);
        const double noise = noise_powers[here.first + (start + time) % here.second] * mean_power *
                             exp(number(op, clip) * (Real)-NEPERS_PER_DB);
        if (op.mode == LOG_ENERGY)
            return from_nepers(log_of_sum(to_nepers(value, clip), (Real)log(noise)), clip);
        return op.mode == AMPLITUDE_ENERGY ? sqrt(value * value + (Real)noise) : value + (Real)noise;
    }

    __device__ Real restyled(const Op& op, int clip, int partner, int row, Real value) const {
        const double *own = statistic(op.slot, clip, row), *other = statistic(op.slot, partner, row);
        if (own[1] == 0 || other[1] == 0) return value;  // one of the bands is all silence
        const Real mean = (Real)own[0], own_std = (Real)own[1], weight = number(op, clip);
        const Real ratio = mixed(own_std, (Real)other[1], weight) / own_std;
        const Real new_mean = mixed(mean, (Real)other[0], weight);
        if (op.mode == MOMENTS_IN_DB) {
            const Real ceiling = sizeof(Real) == 4 ? 88 : 709;
            return value > 0 ? exp(fmin((log(value) - mean) * ratio + new_mean, ceiling)) : 0;
        }
        value = (value - mean) * ratio + new_mean;
        return op.mode == NON_NEGATIVE && value < 0 ? 0 : value;
    }

    __device__ Real before_branch(int clip, int row, Long time) const {
        Long from = time;
        const int at = trace(first_op, branch, clip, row, from);
        const Real value = at > first_op ? fill(ops[at - 1], clip)
                                         : source[((Long)clip * rows + row) * frames + from];
        return changed(at, branch, clip, row, time, value);
    }

    __device__ Real spliced(int clip, int row, Long time) const {
        const Placement& here = placement(branch, clip);
        const int which = time >= here.first && time < here.second ? (int)here.partner : clip;
        const Real value = before_branch(which, row, time);
        const double *own = scale + 2 * clip, *other = scale + 2 * which;
        if (own[0] == other[0] && own[1] == other[1]) return value;
        return (value - (Real)other[1]) * (Real)(own[0] / other[0]) + (Real)own[1];
    }

    __device__ Real blended(const Op& op, int clip, int row, Long time) const {
        const int partner = (int)placement(branch, clip).partner;
        const Real weight = number(op, clip);
        Real sides[2];
        for (int side = 0; side < 2; ++side) {
            const int which = side ? partner : clip;
            const bool ended = time >= placement(branch, which).valid;
            sides[side] = ended ? fill(op, which) : before_branch(which, row, time);
            if (op.mode == LOG_ENERGY)
                sides[side] = to_nepers(sides[side], which) + log(side ? 1 - weight : weight);
        }
        const Real own = sides[0], other = sides[1];
        if (op.mode == AMPLITUDE_ENERGY) return sqrt(mixed(own * own, other * other, weight));
        if (op.mode == LOG_VALUES)
            return mixed_with_silence(own, other, weight, scale[2 * clip], scale[2 * partner]);
        if (op.mode != LOG_ENERGY) return mixed(own, other, weight);
        return from_nepers(log_of_sum(own, other), clip);
    }

    // Where a WARP or a PINNED_WARP reads.
    __device__ double warped(const Op& op, int clip, Long position, Long valid) const {
        const double source = number(op, clip), margin = op.code == WARP ? 0.5 : 0;
        const double target = fmin(fmax((double)number(op, clip, 1), 1e-6), 1 - 1e-6);
        const double time = position + margin, length = valid - 1 + 2 * margin;
        const double from = time < target * length
                                ? time * (source / target)
                                : length - (length - time) * ((1 - source) / (1 - target));
        return fmin(fmax(from - margin, 0.0), valid - 1.0);
    }

    // A map of frequency, or a map of time that interpolates.
    __device__ Real resampled(const Op& op, int clip, int row, Long time) const {
        const Placement& here = placement(branch, clip);
        const int band = row % bands;
        const Long position = op.across_bands ? band : time, valid = op.across_bands ? bands : here.valid;
        if (op.code < WINDOW) {
            const Long from = source_of(op, here, position, valid);
            return from == SILENT ? fill(op, clip) : before_branch(clip, row - band + (int)from, time);
        }
        Long below;
        Real fraction;
        if (op.code == WINDOW) {
            const Long gaps = larger(valid - 1, 1), scaled = position * (here.second - 1);
            below = scaled / gaps;
            fraction = (Real)(scaled - below * gaps) / (Real)gaps;
        } else {
            const double from = warped(op, clip, position, valid);
            below = (Long)from;
            fraction = (Real)(from - below);
        }
        Real sum = 0, below_value = 0, above_value = 0, below_weight = 0, above_weight = 0;
        bool met_silence = false;
        const int reach = op.code == WINDOW;
        for (int step = -reach; step <= 1 + reach; ++step) {
            const Long from = here.first + smaller(larger(below + step, 0), here.second - 1);
            const Real value = from < 0 || from >= valid ? fill(op, clip)
                               : op.across_bands ? before_branch(clip, row - band + (int)from, time)
                                                 : before_branch(clip, row, from);
            const Real distance = fabs(fraction - step);
            const Real weight = reach ? cubic(distance, step == 0 || step == 1) : step ? fraction : 1 - fraction;
            sum += value * weight;
            met_silence |= is_silent(value);
            if (step == 0) below_value = value, below_weight = weight;
            if (step == 1) above_value = value, above_weight = weight;
        }
        if (op.mode == LOG_VALUES && met_silence) {
            const Real weight = below_weight / (below_weight + above_weight);
            return mixed_with_silence(below_value, above_value, weight, scale[2 * clip], scale[2 * clip]);
        }
        return op.mode == NON_NEGATIVE && sum < 0 ? 0 : sum;
    }

    // The value after all ops of the range, at a valid `time`.
    __device__ Real value(int clip, int row, Long time) const {
        if (branch == end) return before_branch(clip, row, time);
        const Long last_time = time;
        const int at = trace(branch + 1, end, clip, row, time);
        const Op& op = ops[at - 1];
        const Real result = at > branch + 1                    ? fill(op, clip)
                            : !placement(branch, clip).active ? before_branch(clip, row, time)
                            : op.code == BLEND                ? blended(op, clip, row, time)
                            : op.code == SPLICE               ? spliced(clip, row, time)
                                                              : resampled(op, clip, row, time);
        return changed(at, end, clip, row, last_time, result);
    }
};

// A thread for each value, in `blocks_per_row` blocks for each row.
extern "C" __global__ void transform(SIGNAL_PARAMETERS, int blocks_per_row,
                                     Real* __restrict__ target) {
    const int line = blockIdx.x / blocks_per_row, clip = line / rows;
    const Long time = (Long)(blockIdx.x % blocks_per_row) * blockDim.x + threadIdx.x;
    if (time >= frames) return;
    const Signal signal = SIGNAL;
    const Long at = line * frames + time;
    const bool valid = time < signal.placement(end, clip).valid;
    target[at] = valid ? signal.value(clip, line % rows, time) : source[at];
}

// ---- Statistics ----

__device__ bool takes_least(int mode) { return mode == QUIETEST || mode == LEAST_POSITIVE; }

// For the MEASURE at `end`: `lanes` threads for each row, each writing to `partial`
// its least value or its sum, its sum of squares, and how many values those sums hold.
extern "C" __global__ void measure(SIGNAL_PARAMETERS, int lanes, double* __restrict__ partial) {
    const Long line = thread_number() / lanes;
    if (line >= (Long)clips * rows) return;
    const Signal signal = SIGNAL;
    const Op& op = ops[end];
    const int clip = (int)(line / rows), row = (int)(line % rows);
    const Placement& here = signal.placement(end, clip);
    double first = takes_least(op.mode) ? UNBOUNDED : 0, second = 0, audible = 0;
    for (Long time = thread_number() % lanes; here.active && time < here.valid; time += lanes) {
        Real value = signal.value(clip, row, time);
        if (op.mode == MOMENTS_IN_DB) value = log(fmax(value, signal.fill(op, clip)));
        if (op.mode == QUIETEST) {
            first = fmin(first, (double)(scale[2 * clip] < 0 ? -value : value));
        } else if (takes_least(op.mode)) {
            first = value > 0 ? fmin(first, (double)value) : first;
        } else if (op.mode == LOG_ENERGY) {
            first += exp((double)signal.to_nepers(value, clip));
        } else if (op.mode == AMPLITUDE_ENERGY) {
            first += (double)value * value;
        } else if (!is_silent(value)) {
            audible += 1;
            first += value;
            second += (double)value * value;
        }
    }
    partial[3 * thread_number()] = first;
    partial[3 * thread_number() + 1] = second;
    partial[3 * thread_number() + 2] = audible;
}

// A thread for each row joins its lanes. `index` is that of the MEASURE.
extern "C" __global__ void join_lanes(const Op* ops, int index, int clips, int rows, int lanes,
                                      const double* partial, double* statistics) {
    const Long line = thread_number();
    if (line >= (Long)clips * rows) return;
    const Op& op = ops[index];
    double first = takes_least(op.mode) ? UNBOUNDED : 0, second = 0, audible = 0;
    for (Long lane = line * lanes; lane < (line + 1) * lanes; ++lane) {
        first = takes_least(op.mode) ? fmin(first, partial[3 * lane]) : first + partial[3 * lane];
        second += partial[3 * lane + 1];
        audible += partial[3 * lane + 2];
    }
    if (op.mode == MEAN) second = audible;
    if ((op.mode == MOMENTS || op.mode == MOMENTS_IN_DB) && audible > 0) {
        const double eps = op.mode == MOMENTS ? op.number : op.number * op.nepers_per_db * op.nepers_per_db;
        second = sqrt(fmax(second - first * first / audible, 0.0) / fmax(audible - 1, 1.0) + eps);
        first /= audible;
    }
    double* result = statistics + 2 * ((Long)op.slot * clips * rows + line);
    result[0] = first;
    result[1] = second;
}

// For the REDUCE at `index`: a thread for each clip.
extern "C" __global__ void reduce_rows(const Op* ops, int index, int clips, int rows,
                                       const double* scale, const double* statistics,
                                       double* levels) {
    const Long clip = thread_number();
    if (clip >= clips) return;
    const Op& op = ops[index];
    const double* own = statistics + 2 * ((Long)op.slot * clips + clip) * rows;
    double total = 0, audible = 0, lowest = UNBOUNDED;
    for (int row = 0; row < rows; ++row) {
        total += takes_least(op.mode) ? 0 : own[2 * row];
        audible += own[2 * row + 1];
        lowest = fmin(lowest, own[2 * row]);
    }
    levels[(Long)op.slot * clips + clip] = op.mode == MEAN       ? (audible > 0 ? total / audible : silence(scale[2 * clip]))
                                           : op.mode == TOTAL    ? total
                                           : op.mode == QUIETEST ? (scale[2 * clip] < 0 ? -lowest : lowest)
                                           : lowest < UNBOUNDED  ? lowest
                                                                 : SILENT_CLIP_LEVEL;
}
