package postgres

import (
	"embed"
	"errors"
	"strconv"
	"strings"

	// This is text/template without method calls. Those make the linker keep every unused method, a quarter of the streamer.
	template "github.com/DataDog/datadog-agent/pkg/template/text"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
)

//go:embed sql/*.sql
var sqlFiles embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"literal":     pgconnect.Literal,
	"identifier":  pgconnect.Identifier,
	"comment":     strconv.Quote,
	"dollarQuote": pgconnect.DollarQuote,
}).ParseFS(sqlFiles, "sql/*.sql"))

// internalPrefix starts the prefix of every logical message that waltrail writes. None of them is archived.
const internalPrefix = "waltrail.internal:"

const everyTable = "ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p'))"

// statements holds the SQL for one slot and one choice of tables.
type statements struct {
	inserts, updates string

	publications, trigger, triggerBody, slot, script, teardown                 string
	sessionFunction, addSessionTriggers, dropSessionTriggers, dropEventTrigger string
	wanted                                                                     string
	membership, watch, fingerprint, describeAll, describeSome                  string
}

type templateData struct {
	Slot, Inserts, Updates, Prefix, Role string
	Include, Exclude                     string
	Tables, TriggerBody, Listing         string
	SessionPrefix                        string
	OnStandby, Session                   bool
	Settings                             []pgconnect.Setting
}

func newStatements(
	slot, role string,
	filter tablefilter.Filter,
	withTrigger, withSession, onStandby bool,
) (statements, error) {
	s := statements{inserts: slot + "_inserts", updates: slot + "_updates"}
	data := templateData{
		Slot:          slot,
		Inserts:       s.inserts,
		Updates:       s.updates,
		Prefix:        internalPrefix,
		Role:          role,
		Include:       filter.Include.Expression(),
		Exclude:       filter.Exclude.Expression(),
		Settings:      pgconnect.TextSettings,
		OnStandby:     onStandby,
		Session:       withSession,
		SessionPrefix: sessionPrefix,
	}
	var err error
	render := func(name, tables string) string {
		var text strings.Builder
		data.Tables = tables
		err = errors.Join(err, templates.ExecuteTemplate(&text, name, data))
		return text.String()
	}
	if withTrigger {
		data.TriggerBody = render("trigger body", "targets")
		s.triggerBody, s.trigger = data.TriggerBody, render("trigger", "")
	}
	data.Listing = render("listing", everyTable)
	s.publications, s.slot = render("publications", ""), render("slot", "")
	s.script, s.teardown = render("script", ""), render("teardown", "")
	s.membership, s.watch, s.fingerprint = render(
		"membership",
		everyTable,
	), render(
		"watch",
		"",
	), render(
		"fingerprint",
		"",
	)
	s.describeAll, s.describeSome = render("describe", everyTable), render("describe", "$1::oid[]")
	s.sessionFunction, s.addSessionTriggers = render("session function", ""), render("add session triggers", everyTable)
	s.dropSessionTriggers, s.dropEventTrigger = render("drop session triggers", ""), render("drop event trigger", "")
	s.wanted = render("wanted", everyTable)
	return s, err
}
