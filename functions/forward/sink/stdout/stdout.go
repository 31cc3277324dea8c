// Package stdout is the sink that prints each event's value as a line. Package forwardcmd calls New.
package stdout

import (
	"context"
	"os"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// New returns the target at the address "-".
func New(*serviceurl.Address) (sink.Target, error) {
	return sink.Target{
		Traits: sink.Traits{Ordered: true},
		Open:   func(context.Context) (sink.Sink, error) { return printer{}, nil },
	}, nil
}

type printer struct{}

// Send implements sink.Sink. It writes whole lines at a time, so that a kill seldom leaves half of one.
func (printer) Send(ctx context.Context, events []*sink.Event) error {
	limits := sink.Limits{Count: len(events), Bytes: 64 << 10}
	var lines []byte
	for _, call := range limits.Calls(events) {
		lines = lines[:0]
		for _, e := range call {
			lines = append(lines, e.Value...)
			lines = append(lines, '\n')
		}

		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := os.Stdout.Write(lines); err != nil {
			return problem.New("check where standard output goes, and run again", err)
		}
		sink.MarkSent(call)
	}
	return nil
}

// Close implements sink.Sink.
func (printer) Close() {}
