package privacy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

var (
	wordBreak = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	nonLetter = regexp.MustCompile(`[^a-z]+`)
	// personalName matches words joined by underscores.
	personalName = regexp.MustCompile(
		`(^|_)(e_?mail|phone|telephone|mobile|msisdn|fax|ssn|social_security|passport|national_id|tax_id|drivers?_licen[cs]e|` +
			`(first|last|middle|full|given|family|maiden|sur|user|nick)_?name|birth(day|date)?|dob|gender|ethnicity|religion|diagnosis|salary|` +
			`address|street|post(al)?_?code|zip(code)?|latitude|longitude|ip|iban|(card|account)_(number|no)|credit_card|cvv|password|passwd|secret|token|api_key)(e?s)?(_|$)`,
	)
)

// looksPersonal goes by the name and the type. It reads no values.
func looksPersonal(c Column) bool {
	name := strings.Trim(
		nonLetter.ReplaceAllString(strings.ToLower(wordBreak.ReplaceAllString(c.Name, "${1}_$2")), "_"),
		"_",
	)
	// Such as email_verified, address_id and password_changed_at.
	aboutIt := c.Type == change.Type{Kind: change.Bool} || strings.HasSuffix(name, "_at") ||
		strings.HasSuffix(name, "_id") && personalName.MatchString(strings.TrimSuffix(name, "_id"))
	return personalName.MatchString(name) && !aboutIt || c.Address
}

// Unclassified warns of columns that look personal while there are no column rules at all. Once there are, each is a failure.
// The tables must have been reviewed.
func (b *Book) Unclassified(tables []*Facts) (findings []problem.Finding) {
	severity := problem.Warning
	if slices.ContainsFunc(
		b.settings.Entries,
		func(entry tableconfig.Entry) bool { return entry.Columns != nil || entry.NewColumns != "" },
	) {
		severity = problem.Failure
	}
	for _, facts := range tables {
		var names []string
		for _, c := range facts.Columns {
			if strongest(b.of(facts.ID).Columns[c.Num], existing) == existing && looksPersonal(c) {
				names = append(names, c.Name)
			}
		}
		if len(names) > 0 && facts.Root == nil {
			findings = append(findings, problem.Finding{
				Check:    "personal data",
				Severity: severity,
				Detail: fmt.Sprintf(
					"%s has unclassified columns that look personal: %s",
					facts.Name,
					strings.Join(names, ", "),
				),
				Fix: fmt.Sprintf(
					"give each a rule, such as tables: {%s: {columns: {%s: hash}}}, or keep if it may be archived",
					facts.Name,
					names[0],
				),
			})
		}
	}
	return findings
}
