package mongodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
)

// Examine is for doctor.
func (s *Source) Examine(ctx context.Context) ([]problem.Finding, *cost.Workload) {
	d := database{s}
	_, err := s.Identify(ctx)
	if err == nil {
		_, err = d.first(ctx, d.seen.Load())
	}
	if err != nil {
		return []problem.Finding{problem.Found("connection", err, "check --source")}, nil
	}
	findings := []problem.Finding{
		{Check: "connection", Severity: problem.Fine, Detail: "the change stream can be read"},
	}
	catalog, _ := d.Catalog(ctx) // its error is a finding below
	for _, table := range catalog.Tables {
		if table.FilterFix != "" {
			findings = append(findings, problem.Finding{
				Check:    "images",
				Severity: problem.Warning,
				Fix:      imagesFix,
				Detail:   table.Name.String() + " has no post-images, so each update costs a query, and makes it stale if the streamer is minutes behind",
			})
		}
		for _, column := range table.Columns[2:] {
			limited, cancel := context.WithTimeout(ctx, 2*time.Second)
			err := s.database.Collection(table.Name.Name).
				FindOne(limited, bson.D{{Key: column.Name, Value: bson.D{{Key: "$exists", Value: true}}}}).
				Err()
			cancel()
			if err != nil {
				findings = append(
					findings,
					problem.Finding{
						Check:    "rules",
						Severity: problem.Warning,
						Fix:      "check its spelling",
						Detail: fmt.Sprintf(
							"no document of %s was found with the field %s, which a rule names",
							table.Name,
							column.Name,
						),
					},
				)
			}
		}
	}
	return append(findings, s.capture().Examine(ctx)...), nil
}
