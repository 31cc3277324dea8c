package commands

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/filter/moment"
)

func parseAt(text string) (moment.Moment, error) {
	if text == "" {
		return moment.Moment{}, nil
	}
	at, err := moment.Parse(text, time.Now())
	if err != nil {
		return at, cli.Usage(fmt.Errorf("--at: %w", err))
	}
	return at, nil
}

// period is --from and --until, of which either may be empty.
type period struct{ from, until, to string }

func (p *period) add(flags *pflag.FlagSet) {
	flags.StringVar(&p.from, "from", "", "the earliest `time`")
	flags.StringVar(&p.until, "until", "", "the latest `time`; a bare date means that day's end")
	// People type this after --from. It has no variable, since elsewhere it is an address.
	flags.StringVar(&p.to, "to", "", "")
	flags.Lookup("to").Hidden = true
}

func (p period) parse() (first, last time.Time, err error) {
	if p.from != "" {
		if first, _, err = moment.ParseTime(p.from, time.Now()); err != nil {
			return first, last, cli.Usage(fmt.Errorf("--from: %w", err))
		}
	}
	if p.until = cmp.Or(p.to, p.until); p.until != "" {
		if _, last, err = moment.ParseTime(p.until, time.Now()); err != nil {
			return first, last, cli.Usage(fmt.Errorf("--until: %w", err))
		}
		if last.Before(first) {
			return first, last, cli.Usagef("swap them", "--until is before --from")
		}
	}
	return first, last, nil
}
