package pace

// Signal wakes the goroutine that receives from it. Raising it again before it is received has no further effect.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise raises the signal. It never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Take lowers the signal, and reports whether it was raised. It never blocks.
func (s Signal) Take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}
