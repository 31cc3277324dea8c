package cli

import (
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// terminal is standard error, shared by the log and the progress bar. Neither has colours.
type terminal struct {
	file        *os.File
	interactive bool

	lock sync.Mutex
	// bar shows a copy, or spins for as long as busy names a command.
	bar  *progressbar.ProgressBar
	busy string
}

func newTerminal(file *os.File) *terminal {
	return &terminal{file: file, interactive: term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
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

// spin shows how long a command has been at work, from its first second on.
func (t *terminal) spin(command string) {
	t.busy = command
	spinner := progressbar.NewOptions(
		-1,
		progressbar.OptionSetWriter(t.file),
		progressbar.OptionSetDescription(command),
		progressbar.OptionSpinnerType(
			9,
		),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetRenderBlankState(false),
	)
	turn := func() bool {
		t.lock.Lock()
		defer t.lock.Unlock()
		if t.busy != "" {
			t.bar = spinner
			_ = spinner.Add(1)
		}
		return t.busy != ""
	}
	go func() {
		for time.Sleep(time.Second); turn(); {
			time.Sleep(200 * time.Millisecond)
		}
	}()
}

// EndProgress is for a command that is about to print, or that runs until it is stopped.
func (a *App) EndProgress() {
	t := a.terminal
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.bar != nil {
		_ = t.bar.Clear()
	}
	t.bar = nil
	t.busy = ""
}

func (t *terminal) showProgress(done, total int64) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.busy != "" {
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

// CopyProgress shows a bar on a terminal, and elsewhere logs a line now and then.
func (a *App) CopyProgress() func(done, total int64) {
	if a.terminal.interactive && !a.JSON {
		return a.terminal.showProgress
	}
	var began, logged time.Time
	return func(done, total int64) {
		switch {
		case done == 0:
			began = time.Now()
			logged = time.Now()
		case done < total && time.Since(logged) >= 5*time.Second:
			logged = time.Now()
			eta := time.Duration(float64(time.Since(began)) * float64(total-done) / float64(done))
			a.Logger.Info(
				"copy progress",
				"percent",
				100*done/total,
				"of",
				humanize.Bytes(uint64(total)),
				"eta",
				eta.Round(time.Second).String(),
			)
		}
	}
}
