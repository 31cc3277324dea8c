package postgres

import (
	"embed"
	"errors"
	"strconv"
	"strings"

	// This is text/template without method calls. With those the linker keeps every unused method,
	// which would be a quarter of the streamer's size.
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

// everyTable is an SQL expression for the OIDs of all tables, partitioned or not.
const everyTable = "ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p'))"

// statements holds the SQL for one slot and one choice of tables. The templates in sql/ explain each.
type statements struct {
	// inserts and updates are the names of the two publications.
	inserts, updates string

	// These set capture up, and script does all of it.
	publications, trigger, triggerBody, sessionFunction, slot, script string
	// These remove it.
	dropEventTrigger, teardown string
	// These queries return statements, for Source.fixTables.
	membership, addSessionTriggers, dropSessionTriggers string
	// These read the catalog. Watch is an expression, and describeSome takes an array of OIDs.
	wanted, watch, fingerprint, describeAll, describeSome string
}

// templateData is what the templates in sql/ can refer to.
type templateData struct {
	Slot, Inserts, Updates, Prefix, Role string
	Include, Exclude                     string
	Tables, TriggerBody, Listing         string
	SessionPrefix                        string
	OnStandby, Session                   bool
	Settings                             []pgconnect.Setting
}

func newStatements(options Options, role string, filter tablefilter.Filter) (statements, error) {
	s := statements{inserts: options.Slot + "_inserts", updates: options.Slot + "_updates"}
	data := templateData{
		Slot:          options.Slot,
		Inserts:       s.inserts,
		Updates:       s.updates,
		Prefix:        internalPrefix,
		Role:          role,
		Include:       filter.Include.Expression(),
		Exclude:       filter.Exclude.Expression(),
		Settings:      pgconnect.TextSettings,
		OnStandby:     options.Standby != "",
		Session:       options.SessionTrigger,
		SessionPrefix: sessionPrefix,
	}
	var err error
	// tables is the SQL expression for the OIDs that the template is to look at.
	render := func(name, tables string) string {
		var text strings.Builder
		data.Tables = tables
		err = errors.Join(err, templates.ExecuteTemplate(&text, name, data))
		return text.String()
	}

	// Later templates quote the trigger's body and the listing.
	if !options.NoEventTrigger {
		data.TriggerBody = render("trigger body", "targets")
		s.triggerBody = data.TriggerBody
		s.trigger = render("trigger", "")
	}
	data.Listing = render("listing", everyTable)

	s.publications = render("publications", "")
	s.slot = render("slot", "")
	s.script = render("script", "")
	s.teardown = render("teardown", "")
	s.membership = render("membership", everyTable)
	s.watch = render("watch", "")
	s.fingerprint = render("fingerprint", "")
	s.describeAll = render("describe", everyTable)
	s.describeSome = render("describe", "$1::oid[]")
	s.sessionFunction = render("session function", "")
	s.addSessionTriggers = render("add session triggers", everyTable)
	s.dropSessionTriggers = render("drop session triggers", "")
	s.dropEventTrigger = render("drop event trigger", "")
	s.wanted = render("wanted", everyTable)
	return s, err
}
