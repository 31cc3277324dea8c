package memory

import (
	"context"
	"sync"
)

// The functions work on several files at once. A file with large values takes several times their size in memory,
// so the tasks that meet one take turns, while the others go on side by side.

// turn holds a token while a task has the turn.
var turn = make(chan struct{}, 1)

type taskKey struct{}

type task struct {
	// lock guards hasTurn, since a task may have several goroutines.
	lock    sync.Mutex
	hasTurn bool
}

// StartTask returns the context of a piece of work that runs beside others, and a function that ends it.
// A task must not wait for another. One that starts within a task is a part of that.
func StartTask(ctx context.Context) (taskCtx context.Context, end func()) {
	if ctx.Value(taskKey{}) != nil {
		return ctx, func() {}
	}
	t := &task{}
	return context.WithValue(ctx, taskKey{}, t), t.end
}

func (t *task) end() {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.hasTurn {
		t.hasTurn = false
		<-turn
	}
}

// File is a file that is about to be read.
type File interface {
	HasLargeValues() bool
}

// AwaitTurn waits, if a file has large values, until no other task works on such a file. The context's task then keeps
// the turn until it ends. Outside a task it does nothing.
func AwaitTurn(ctx context.Context, file File) error {
	t, inTask := ctx.Value(taskKey{}).(*task)
	if !inTask || !file.HasLargeValues() {
		return nil
	}

	t.lock.Lock()
	defer t.lock.Unlock()
	if t.hasTurn {
		return nil
	}
	select {
	case turn <- struct{}{}:
		t.hasTurn = true
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
