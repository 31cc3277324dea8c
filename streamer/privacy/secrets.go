package privacy

import (
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

var (
	// secretName finds a word for something that lets its holder in, or its plural, in a snake_case name.
	secretName = regexp.MustCompile(`(^|_)(` +
		`password|passwd|pwd|passphrase|secret|token|credential|cvv|otp|totp|` +
		`(api|access|private|session|signing|encryption)_?key|(recovery|backup|auth)_code` +
		`)s?(_|$)`)

	// loginTable finds the names under which frameworks keep sessions and tokens, such as Django's django_session and
	// authtoken_token, Rails' sessions, and Supabase's refresh_tokens and flow_state.
	loginTable = regexp.MustCompile(`(^|_)(session|(access|refresh|id)?token|flow_state|mfa_challenge)s?$`)

	// loginColumn finds the columns that are secret in such a table, though their names would be harmless elsewhere.
	loginColumn = regexp.MustCompile(`^(key|sid|sess|session|session_id|session_data|data|payload|value)$`)
)

// looksSecret guesses from names and types whether a column has passwords, tokens or sessions. It reads no values.
func looksSecret(table *Facts, c Column) bool {
	if loginTable.MatchString(snakeCase(table.Name.Name)) {
		// The id of a session in Supabase's schema is in its access token.
		isSupabaseID := table.Schema == "auth" && c.Name == "id"
		if isSupabaseID || canHoldText(c) && loginColumn.MatchString(snakeCase(c.Name)) {
			return true
		}
	}
	return canHoldText(c) && namedAfter(c, secretName)
}

// canHoldText tells a token from a count of tokens.
func canHoldText(c Column) bool { return c.Type.Kind == change.String || c.Type.Kind == change.Bytes }

// holdsLogins reports whether a table's rows are sessions or tokens, and nothing worth keeping.
func holdsLogins(table *Facts) bool {
	isSecret := func(c Column) bool { return looksSecret(table, c) }
	return loginTable.MatchString(snakeCase(table.Name.Name)) && slices.ContainsFunc(table.Columns, isSecret)
}

// WarnOfSecrets logs the columns that look secret and have no rule.
// If any rule is in use, Review must have been called first.
func (b *Rulebook) WarnOfSecrets(tables []*Facts, logger *slog.Logger) {
	var columns []string
	for _, table := range tables {
		for _, c := range table.Columns {
			// A partition's columns are named with its root.
			if table.Root == nil && looksSecret(table, c) && !b.hasRule(table, c) {
				columns = append(columns, table.Name.String()+"."+c.Name)
			}
		}
	}
	if len(columns) == 0 {
		return
	}

	const fix = "`waltrail init --suggest-config` prints rules for them, " +
		"and `waltrail erase --column` removes what is archived by then"
	logger.Warn("columns that look like passwords, tokens or sessions have no rule, so their values are archived",
		"columns", strings.Join(columns, ", "), "fix", fix)
}
