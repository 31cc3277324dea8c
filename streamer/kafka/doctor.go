package kafka

import (
	"context"
	"fmt"

	"github.com/waltrail/waltrail/internal/connect/kafkaclient"
	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
)

// Examine runs the doctor command's checks. It does not estimate a workload.
func (s *Source) Examine(ctx context.Context) ([]problem.Finding, *cost.Workload) {
	client, err := s.connect(ctx)
	if err != nil {
		return []problem.Finding{problem.Found("connection", err, "check --source")}, nil
	}
	defer client.Close()

	partitions, err := s.listPartitions(ctx, client)
	if err == nil && len(partitions) == 0 {
		err = s.errNoTopics()
	}
	if err != nil {
		return []problem.Finding{problem.Found("topics", err, "check the user's rights to describe and read them")}, nil
	}
	findings := []problem.Finding{
		{Check: "topics", Severity: problem.Fine, Detail: fmt.Sprintf("%d partitions can be read", len(partitions))},
	}
	s.noteCompacted(ctx, client, partitions)
	for _, p := range partitions {
		if p.lacksStart() {
			findings = append(findings, problem.Finding{
				Check:    "retention",
				Severity: problem.Warning,
				Detail:   fmt.Sprintf("%s has lost its first %d records", p.name, p.start),
				Fix:      "once a new archive has begun, have the connector take a snapshot",
			})
		}
	}

	if s.registry != nil {
		if _, err := s.registry.Subjects(ctx); err != nil {
			cause := kafkaclient.RegistryError(err)
			findings = append(findings, problem.Found("registry", cause, "check --source-registry"))
		}
	}
	return findings, nil
}
