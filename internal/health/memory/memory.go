// Package memory finds out how much memory the process may use. Every command calls Limit as it starts, and the
// streamer derives the size of the largest value from Budget. The functions take turns on large values with AwaitTurn.
package memory

import (
	"math"
	"runtime/debug"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// heapShare is the part of the memory that Go may manage. The rest is for the program's code and the kernel's buffers.
const heapShare = 0.8

// Budget returns the bytes that Go may use: heapShare of what the cgroup, the resource limit and the machine all
// allow, or GOMEMLIMIT if that is less.
func Budget() int64 {
	budget := debug.SetMemoryLimit(-1) // a negative limit only reads it
	for _, provider := range []memlimit.Provider{memlimit.FromCgroup, fromResourceLimit, memlimit.FromSystem} {
		// A limit that cannot be read counts as none.
		if bytes, err := provider(); err == nil && bytes < math.MaxInt64 {
			budget = min(budget, int64(heapShare*float64(bytes)))
		}
	}
	return budget
}

// Limit makes the garbage collector keep the process within Budget, as far as it can.
func Limit() { debug.SetMemoryLimit(Budget()) }

// UntouchedData is what the program maps beside its heap and never uses. It takes no memory, but `ulimit -d` counts it.
const UntouchedData = 40 << 20

// fromResourceLimit returns what `ulimit -d` leaves.
func fromResourceLimit() (uint64, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_DATA, &limit); err != nil {
		return 0, err
	}
	return max(limit.Cur, UntouchedData) - UntouchedData, nil
}
