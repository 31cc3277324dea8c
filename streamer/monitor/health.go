package monitor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/problem"
)

// stallLimit is how long a streamer may be disconnected, or stuck on an upload, and still count as healthy.
const stallLimit = time.Minute

func (m *monitor) serveHealth(w http.ResponseWriter, _ *http.Request) {
	reading := m.Stream.Read()
	switch {
	case !reading.Streamed:
		http.Error(w, "not streaming yet", http.StatusServiceUnavailable)
	case reading.Stalled > stallLimit:
		message := fmt.Sprintf("stalled for %s: %s", reading.Stalled.Round(time.Second), reading.Problem)
		http.Error(w, message, http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

// Check asks the streamer that listens at an address for its health, and returns nil if it is healthy.
func Check(ctx context.Context, listen string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listen+"/healthz", nil)
	if err != nil {
		return problem.New("write --listen as host:port", err)
	}

	// Unlike the default transport, this one ignores any proxy that the environment names.
	response, err := (&http.Transport{}).RoundTrip(request)
	if err != nil {
		return problem.New("check that the streamer runs, with the same --listen", err)
	}
	defer response.Body.Close()

	text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	if response.StatusCode != http.StatusOK {
		return problem.New("see the streamer's log", errors.New(strings.TrimSpace(string(text))))
	}
	return nil
}
