package mongodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Survey returns the collections that the table patterns take. It changes nothing.
func (s *Source) Survey(ctx context.Context) ([]*privacy.Facts, error) {
	return s.capture().Survey(ctx)
}

// Examine runs the doctor command's checks. It does not estimate a workload.
func (s *Source) Examine(ctx context.Context) ([]problem.Finding, *cost.Workload) {
	if err := s.tryChangeStream(ctx); err != nil {
		return []problem.Finding{problem.Found("connection", err, "check --source")}, nil
	}
	findings := []problem.Finding{
		{Check: "connection", Severity: problem.Fine, Detail: "the change stream can be read"},
	}

	list, _ := s.database().ListTables(ctx) // capture's own checks report this error
	for _, table := range list.Tables {
		findings = append(findings, s.collectionFindings(ctx, table)...)
	}
	return append(findings, s.capture().Examine(ctx)...), nil
}

func (s *Source) tryChangeStream(ctx context.Context) error {
	if _, err := s.Identify(ctx); err != nil {
		return err
	}
	_, err := s.database().firstEvent(ctx, s.visibleLSN.Load())
	return err
}

// collectionFindings warns of a rule whose field may be misspelt, and of one that calls for images.
func (s *Source) collectionFindings(ctx context.Context, table capture.Layout) []problem.Finding {
	var findings []problem.Finding
	if lacksImages := table.FilterFix != ""; lacksImages && s.hidesWhatUpdatesNeed(table.Name) {
		findings = append(findings, problem.Finding{
			Check:    "images",
			Severity: problem.Warning,
			Detail: table.Name.String() + " has no post-images, so an update inside a value that a rule hides " +
				"can cost a query, and make it stale if the streamer is minutes behind",
			Fix: imagesFix,
		})
	}

	// The columns after _id and document are the fields that rules name.
	for _, field := range table.Columns[2:] {
		if s.findsField(ctx, table.Name.Name, field.Name) {
			continue
		}
		const detail = "no document of %s was found with the field %s, which a rule names"
		findings = append(findings, problem.Finding{
			Check:    "rules",
			Severity: problem.Warning,
			Detail:   fmt.Sprintf(detail, table.Name, field.Name),
			Fix:      "check its spelling",
		})
	}
	return findings
}

// hidesWhatUpdatesNeed reports whether a collection has a hashed field, or a rule that keeps its documents out.
func (s *Source) hidesWhatUpdatesNeed(name change.Name) bool {
	for _, entry := range s.options.Tables.Matching(name) {
		for field, rule := range entry.Columns {
			hidesDocument := field == mongodoc.DocumentColumn && !rule.Distinguishes()
			if hidesDocument || rule == change.Hash && field != mongodoc.IDColumn {
				return true
			}
		}
	}
	return false
}

// findsField reports whether a short search finds a document that has a field.
func (s *Source) findsField(ctx context.Context, collection, field string) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	filter := bson.D{{Key: field, Value: bson.D{{Key: "$exists", Value: true}}}}
	return s.db.Collection(collection).FindOne(ctx, filter).Err() == nil
}
