package privacy

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

var (
	camelCaseBreak = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	nonLetters     = regexp.MustCompile(`[^a-z]+`)

	// personalName finds a word that suggests personal data, or its plural, in a snake_case name.
	personalName = regexp.MustCompile(`(^|_)(` +
		`e_?mail|phone|telephone|mobile|msisdn|fax|` +
		`ssn|social_security|passport|national_id|tax_id|drivers?_licen[cs]e|` +
		`(first|last|middle|full|given|family|maiden|sur|user|nick)_?name|` +
		`birth(day|date)?|dob|gender|ethnicity|religion|diagnosis|salary|` +
		`address|street|post(al)?_?code|zip(code)?|latitude|longitude|ip|` +
		`iban|(card|account)_(number|no)|credit_card|cvv` +
		`)(e?s)?(_|$)`)
)

// snakeCase reduces a name to lowercase words joined by underscores.
func snakeCase(name string) string {
	name = camelCaseBreak.ReplaceAllString(name, "${1}_$2")
	name = nonLetters.ReplaceAllString(strings.ToLower(name), "_")
	return strings.Trim(name, "_")
}

// looksPersonal guesses from a column's name and type whether it has personal data. It reads no values.
func looksPersonal(c Column) bool { return c.Address || namedAfter(c, personalName) }

// namedAfter reports whether a column's name says that it holds one of the things that a pattern finds.
func namedAfter(c Column, things *regexp.Regexp) bool {
	// Columns such as email_verified, password_changed_at and address_id only refer to such a thing.
	name := snakeCase(c.Name)
	isFlag := c.Type == change.Type{Kind: change.Bool}
	isTime := strings.HasSuffix(name, "_at")
	subject, isID := strings.CutSuffix(name, "_id")
	isReference := isID && things.MatchString(subject)
	if isFlag || isTime || isReference {
		return false
	}
	return things.MatchString(name)
}

// Unclassified returns a finding for each table with columns that look personal and have no rule. The findings are
// warnings while no column rule is configured, and failures once there is one. Review must have been called first.
func (b *Rulebook) Unclassified(tables []*Facts) []problem.Finding {
	severity := problem.Warning
	for _, entry := range b.settings.Entries {
		if entry.Columns != nil || entry.NewColumns != "" {
			severity = problem.Failure
		}
	}

	const fix = "give each a rule, such as tables: {%s: {columns: {%s: hash}}}, or keep if it may be archived"
	var findings []problem.Finding
	for _, facts := range tables {
		names := b.unclassifiedColumns(facts)
		// A partition's columns are reported with its root.
		if len(names) == 0 || facts.Root != nil {
			continue
		}
		list := strings.Join(names, ", ")
		findings = append(findings, problem.Finding{
			Check:    "personal data",
			Severity: severity,
			Detail:   fmt.Sprintf("%s has unclassified columns that look personal: %s", facts.Name, list),
			Fix:      fmt.Sprintf(fix, facts.Name, names[0]),
		})
	}
	return findings
}

func (b *Rulebook) unclassifiedColumns(facts *Facts) []string {
	var names []string
	for _, c := range facts.Columns {
		if !b.hasRule(facts, c) && (looksPersonal(c) || looksSecret(facts, c)) {
			names = append(names, c.Name)
		}
	}
	return names
}

func (b *Rulebook) hasRule(facts *Facts, c Column) bool {
	return isClassified(b.rulesOf(facts.ID).Columns[c.Num])
}
