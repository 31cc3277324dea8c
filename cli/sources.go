package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// Source is what the commands need of any source.
type Source interface {
	streamer.Source
	// Examine is for doctor. The workload is nil unless the source has measured one.
	Examine(ctx context.Context) ([]problem.Finding, *cost.Workload)
}

// OpenSource makes a source other than PostgreSQL, and does not connect.
type OpenSource func(options streamer.SourceOptions, registry string) (Source, error)

// Scheme returns a URL's, with one spelling for each kind of database, or "" for PostgreSQL.
func Scheme(url string) string {
	scheme, _, found := strings.Cut(strings.ToLower(strings.TrimSpace(url)), "://")
	if !found || strings.ContainsAny(scheme, "= ") || scheme == "postgres" || scheme == "postgresql" {
		return ""
	}
	return cmp.Or(map[string]string{"mariadb": "mysql", "mongodb+srv": "mongodb"}[scheme], scheme)
}
