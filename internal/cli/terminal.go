package cli

import (
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// terminal is standard error, shared by the log and the progress bar.
type terminal struct {
	file        *os.File
	interactive bool

	lock sync.Mutex
	bar  *progressbar.ProgressBar
}

func newTerminal(file *os.File) *terminal {
	return &terminal{file: file, interactive: term.IsTerminal(int(file.Fd()))}
}

// Write prints above the bar.
func (t *terminal) Write(text []byte) (int, error) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.bar != nil {
		_ = t.bar.Clear()
	}
	return t.file.Write(text)
}

func (t *terminal) showProgress(done, total int64) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.bar == nil && done < total {
		t.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(t.file), progressbar.OptionSetDescription("copying"),
			progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(),
			progressbar.OptionSetWidth(20), progressbar.OptionSetRenderBlankState(true))
	}
	if t.bar != nil {
		_ = t.bar.Set64(done)
	}
	if done >= total {
		t.bar = nil
	}
}

// CopyProgress shows a bar on a terminal, and elsewhere logs a line now and then.
func (a *App) CopyProgress() func(done, total int64) {
	if a.terminal.interactive && !a.JSON {
		return a.terminal.showProgress
	}
	var began, logged time.Time
	return func(done, total int64) {
		switch {
		case done == 0:
			began, logged = time.Now(), time.Now()
		case done < total && time.Since(logged) >= 5*time.Second:
			logged = time.Now()
			eta := time.Duration(float64(time.Since(began)) * float64(total-done) / float64(done))
			a.Logger.Info("copy progress", "percent", 100*done/total, "of", humanize.Bytes(uint64(total)), "eta", eta.Round(time.Second).String())
		}
	}
}
