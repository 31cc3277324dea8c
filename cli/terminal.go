package cli

import (
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/waltrail/waltrail/internal/safetext"
)

const (
	// spinnerDelay is how long a command works before the spinner appears.
	spinnerDelay    = time.Second
	spinnerInterval = 200 * time.Millisecond
	// spinnerStyle is progressbar's number for a turning ASCII line.
	spinnerStyle = 9
	// copyLogInterval is the time between log lines about a copy, where there is no progress bar.
	copyLogInterval = 5 * time.Second
)

// terminal is standard error, shared by the log and the progress bar. Neither has colours.
type terminal struct {
	file        *os.File
	interactive bool

	lock sync.Mutex
	// bar is what is on the last line now: the spinner, a copy's progress bar, or nil.
	bar *progressbar.ProgressBar
	// spinning is true from spin until EndProgress. No copy's bar is shown meanwhile.
	spinning bool
}

func newTerminal(file *os.File) *terminal {
	interactive := term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &terminal{file: file, interactive: interactive}
}

// Write wipes the bar, and prints safely. The bar's next update draws it again, under the text.
func (t *terminal) Write(text []byte) (int, error) {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.wipeBar()
	_, err := t.file.WriteString(safetext.Lines(string(hidePasswords(text))))
	return len(text), err
}

// wipeBar needs the lock held.
func (t *terminal) wipeBar() {
	if t.bar != nil {
		_ = t.bar.Clear()
	}
}

// spin shows how long a command has been at work, until EndProgress is called.
func (t *terminal) spin(command string) {
	const unknownLength = -1
	t.spinning = true
	spinner := progressbar.NewOptions(
		unknownLength,
		progressbar.OptionSetWriter(t.file),
		progressbar.OptionSetDescription(command),
		progressbar.OptionSpinnerType(spinnerStyle),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetRenderBlankState(false),
	)
	go func() {
		time.Sleep(spinnerDelay)
		for t.turn(spinner) {
			time.Sleep(spinnerInterval)
		}
	}()
}

// turn draws the spinner's next frame. It reports false, and draws nothing, once the spinner has been ended.
func (t *terminal) turn(spinner *progressbar.ProgressBar) bool {
	t.lock.Lock()
	defer t.lock.Unlock()
	if !t.spinning {
		return false
	}
	t.bar = spinner
	_ = spinner.Add(1)
	return true
}

// showCopy draws a copy's progress bar, which goes away when the copy is done.
func (t *terminal) showCopy(done, total int64) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.spinning {
		return
	}
	if t.bar == nil && done < total {
		t.bar = progressbar.NewOptions64(
			total,
			progressbar.OptionSetWriter(t.file),
			progressbar.OptionSetDescription("copying"),
			progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(),
			progressbar.OptionClearOnFinish(),
			progressbar.OptionSetWidth(20),
			progressbar.OptionSetRenderBlankState(true),
		)
	}
	if t.bar != nil {
		_ = t.bar.Set64(done)
	}
	if done >= total {
		t.bar = nil
	}
}

// showsProgress reports whether a person is watching, so that a spinner or a bar makes sense.
func (a *App) showsProgress() bool {
	return a.terminal.interactive && !a.JSON
}

// EndProgress removes the spinner or the bar.
// A command calls it when it is about to print, or if it runs until it is stopped.
func (a *App) EndProgress() {
	t := a.terminal
	t.lock.Lock()
	defer t.lock.Unlock()
	t.wipeBar()
	t.bar = nil
	t.spinning = false
}

// CopyProgress returns a function that reports how many of a copy's bytes are done.
// On a terminal it shows a bar, and elsewhere it logs a line now and then.
func (a *App) CopyProgress() func(done, total int64) {
	if a.showsProgress() {
		return a.terminal.showCopy
	}
	var began, logged time.Time
	return func(done, total int64) {
		switch {
		case done == 0:
			began = time.Now()
			logged = began
		case done < total && time.Since(logged) >= copyLogInterval:
			logged = time.Now()
			eta := time.Duration(float64(time.Since(began)) * float64(total-done) / float64(done))
			a.Logger.Info("copy progress",
				"percent", 100*done/total,
				"of", humanize.Bytes(uint64(total)),
				"eta", eta.Round(time.Second).String())
		}
	}
}
