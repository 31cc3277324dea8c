package memory

import (
	"context"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALowerGoMemLimitIsTheBudget(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(100 << 20))
	require.EqualValues(t, 100<<20, Budget())
	debug.SetMemoryLimit(1 << 60)
	require.Less(t, Budget(), int64(1<<60), "the machine has less")
}

type large bool

func (l large) HasLargeValues() bool { return bool(l) }

func TestOneTaskAtATimeWorksOnLargeValues(t *testing.T) {
	first, endFirst := StartTask(t.Context())
	require.NoError(t, AwaitTurn(first, large(true)))
	inner, endInner := StartTask(first)
	require.NoError(t, AwaitTurn(inner, large(true)), "a task keeps its turn")
	endInner()

	// With a context that has ended, a task that would have to wait fails.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	second, _ := StartTask(ended)
	require.NoError(t, AwaitTurn(second, large(false)))
	require.NoError(t, AwaitTurn(ended, large(true)), "outside a task")
	require.ErrorIs(t, AwaitTurn(second, large(true)), context.Canceled)

	endFirst()
	third, endThird := StartTask(t.Context())
	defer endThird()
	require.NoError(t, AwaitTurn(third, large(true)))
}
