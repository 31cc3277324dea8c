package moment

import (
	"strings"
	"testing"
	"time"
)

func nowInParis(t testing.TB) time.Time {
	paris, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	return time.Date(2026, 3, 14, 16, 30, 0, 0, paris)
}

func TestSpellings(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-03-13T14:05:00Z": {
			"2026-03-13T14:05:00Z", "2026-03-13t14:05z", " 2026-03-13  14:05:00 utc\r\n", "2026-03-13 14:05:00+00", "2026-03-13 19:50+05:45", "2026-03-13 10:35 -0330",
			"2026-03-13 15:05", "2026/3/13 3:05 PM", "13.03.2026 15:05", "3/13/2026 3:05pm", "13 march 2026, 15:05", "March 13th, 2026 at 15:05", "13-Mar-2026 15:05",
			"Fri, 13 Mar 2026 14:05:00 GMT", "Fri Mar 13 14:05:00 UTC 2026", "2026-03-13 23:05 asia/tokyo", "2026-03-13 10:05 America/New_York", "Yesterday 15:05",
			"2026-03-13 15:05:00 +0100 CET", "2026-03-13 16:05 UTC+2", "1 day 1h 25 minutes ago", "20260313T140500Z",
		},
		"2026-03-13T14:05:06.000007Z": {"2026-03-13 14:05:06.000007+00"},
		"2026-03-02T23:00:00Z":        {"2026-03-03", "03/03/2026", "3 Mar 2026 12:00 am"},
		"2026-03-14T15:30:00Z":        {"NOW"},
		"LSN 1/6B3748":                {"1/6b3748", "00000001/006B3748", "lsn:4301993800", "LSN 1/6B3748"},
	} {
		for _, text := range spellings {
			if got, err := Parse(text, nowInParis(t)); err != nil || got.String() != want {
				t.Errorf("%q: got %s (%v), want %s", text, got, err, want)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for want, texts := range map[string][]string{
		"ambiguous":     {"03/04/2026", "2026-10-25 02:30", "2026-03-29 02:30", "2026-03-13 14:05 CST", "1773410700", "12/25"},
		"is not a time": {"", "soon", "2026-02-30", "2026-03-13 24:01", "2026-03-13 13:00 pm", "03/04/26", "15:05", "postgres://u:secret@h/d"},
		"is not an LSN": {"lsn:0/0", "lsn:x"},
	} {
		for _, text := range texts {
			if got, err := Parse(
				text,
				nowInParis(t),
			); err == nil || !strings.Contains(err.Error(), want) ||
				strings.Contains(err.Error(), "secret") {
				t.Errorf("%q: got %s (%v), want %s", text, got, err, want)
			}
		}
	}
}

func TestABareDateEndsWithItsDay(t *testing.T) {
	start, end, err := ParseTime("2026-03-29", nowInParis(t))
	if err != nil || end.Sub(start) != 23*time.Hour-1 {
		t.Fatal(start, end, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("Fri, 13 Mar 2026 2:05:00.5 pm +01:00")
	f.Add("lsn:0/1")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse(text, nowInParis(t))
		if year := got.Time.UTC().Year(); err != nil || got.LSN == 0 && (year < 1970 || year > 9999) {
			return
		}
		if again, err := Parse(got.String(), nowInParis(t)); err != nil || again.String() != got.String() {
			t.Fatalf("%q is %s, and that is %s (%v)", text, got, again, err)
		}
	})
}
