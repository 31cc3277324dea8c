package state

import "github.com/waltrail/waltrail/internal/change"

// maxWindowBytes bounds the memory of all of a table's windows together.
const maxWindowBytes = 48 << 20

// Folder folds a table's changes into a window for each part. It hands the windows over when they grow too large,
// and when a part's mode or key changes.
type Folder struct {
	// Open returns an empty window for a part.
	Open func(*Part) *Window
	// Close applies a finished window to the part's rows.
	Close func(*Part, *Window) error

	windows map[*Part]*Window
	// size is the sum of the windows' sizes.
	size int
}

// Fold adds a change to its part's window. It can be passed to Replay.
func (f *Folder) Fold(part *Part, c *change.Change) error {
	mode := part.Base.ModeOf(c)
	w := f.windows[part]
	needsNewWindow := w != nil && (w.Mode != mode || !w.Accepts(c))
	if needsNewWindow || f.size >= maxWindowBytes {
		if err := f.Flush(); err != nil {
			return err
		}
		w = nil
	}

	if w == nil {
		w = f.Open(part)
		w.Mode = mode
		if f.windows == nil {
			f.windows = map[*Part]*Window{}
		}
		f.windows[part] = w
	}

	f.size -= w.Size
	w.Apply(c)
	f.size += w.Size
	return nil
}

// Flush closes every window. It must be called after the last change.
func (f *Folder) Flush() error {
	for part, w := range f.windows {
		if err := f.Close(part, w); err != nil {
			return err
		}
	}
	f.size = 0
	clear(f.windows)
	return nil
}
