package history

// Query engines accept fewer names than sources do, and most ignore letter case. So each table and field gets a safe
// name. Two source names can have the same safe spelling; assignNames then numbers them, and changes as few existing
// names as it can, since users' queries depend on them.

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

const maxNameLength = 200

// SafeName spells a name in the lowercase letters, digits and underscores that every engine accepts.
func SafeName(name string) string {
	var safe strings.Builder
	for i, letter := range strings.ToLower(name) {
		isDigit := '0' <= letter && letter <= '9'
		switch {
		case isDigit && i == 0:
			safe.WriteString("_" + string(letter))
		case isDigit, 'a' <= letter && letter <= 'z':
			safe.WriteRune(letter)
		case letter > unicode.MaxASCII:
			fmt.Fprintf(&safe, "_u%04x", letter)
		default:
			safe.WriteByte('_')
		}
	}

	if safe.Len() == 0 {
		return "_"
	}
	return safe.String()[:min(safe.Len(), maxNameLength)]
}

// nameTables gives each table a safe name that no other table has. The views yield theirs; see manifests.Names.
func (l *layout) nameTables(ids []int64) {
	requests := make([]*nameRequest, len(ids))
	for i, id := range ids {
		table := l.tables[id]
		wanted := SafeName(table.Source.Schema) + "." + SafeName(table.Source.Name)
		requests[i] = &nameRequest{
			id:     id,
			wanted: wanted,
			exact:  wanted == table.Source.String(),
			live:   table.Gone == "",
			name:   table.Name.String(),
		}
	}

	taken := map[string]bool{}
	assignNames(requests, func(name string) bool {
		free := !taken[name]
		taken[name] = true
		return free
	})

	for _, r := range requests {
		if r.name != l.tables[r.id].Name.String() {
			name := &l.edit(r.id).Name
			name.Schema, name.Name, _ = strings.Cut(r.name, ".")
		}
	}
}

// nameFields gives each of a table's fields a safe name that no other field and no system column has.
func nameFields(table *manifests.Table) {
	requests := make([]*nameRequest, len(table.Fields))
	for i, field := range table.Fields {
		wanted := SafeName(field.Source)
		requests[i] = &nameRequest{
			id:     int64(field.ID),
			wanted: wanted,
			exact:  wanted == field.Source,
			live:   !field.Retired,
			name:   field.Name,
		}
	}

	taken := map[string]bool{}
	assignNames(requests, func(name string) bool {
		free := !taken[name] && !parquet.IsReserved(name)
		taken[name] = true
		return free
	})

	for i, r := range requests {
		table.Fields[i].Name = r.name
	}
}

// nameRequest is a table or a field that needs a name.
type nameRequest struct {
	id int64
	// wanted is the safe spelling of its name in the source.
	wanted string
	// exact means that the source spells it the same way.
	exact bool
	// live is false for a table that is gone, and for a retired field.
	live bool
	// name is its present name, if it has one. assignNames replaces it.
	name string
}

var numberSuffix = regexp.MustCompile(`^_\d+$`)

// isNumbered reports whether the present name is the wanted one with a number, such as orders_2.
func (r *nameRequest) isNumbered() bool {
	suffix, found := strings.CutPrefix(r.name, r.wanted)
	return found && numberSuffix.MatchString(suffix)
}

// assignNames gives each request a name of its own. Reserve takes a name, or reports false if it is not free.
func assignNames(requests []*nameRequest, reserve func(name string) bool) {
	assign := func(r *nameRequest, name string) bool {
		if !reserve(name) {
			return false
		}
		r.name = name
		return true
	}
	// assignNumbered tries stem, stem_2, stem_3 and so on, so it always succeeds.
	assignNumbered := func(r *nameRequest, stem string) bool {
		name := stem
		for n := 2; !assign(r, name); n++ {
			name = fmt.Sprintf("%s_%d", stem, n)
		}
		return true
	}

	// Each round is offered the requests that no earlier one has served, and reports whether it serves them.
	rounds := []func(r *nameRequest) bool{
		// Whatever is live and has its wanted name keeps it.
		func(r *nameRequest) bool { return r.live && r.name == r.wanted && reserve(r.name) },
		// Of "orders" and "Orders", the first gets orders.
		func(r *nameRequest) bool { return r.live && r.exact && assign(r, r.wanted) },
		// A number that was given once stays.
		func(r *nameRequest) bool { return r.live && r.isNumbered() && reserve(r.name) },
		func(r *nameRequest) bool { return r.live && assignNumbered(r, r.wanted) },
		// Whatever is not live keeps its name if that is still free, and otherwise may need its id as a suffix.
		func(r *nameRequest) bool { return strings.HasPrefix(r.name, r.wanted) && reserve(r.name) },
		func(r *nameRequest) bool {
			return assign(r, r.wanted) || assignNumbered(r, fmt.Sprintf("%s__%d", r.wanted, r.id))
		},
	}
	for _, serve := range rounds {
		var waiting []*nameRequest
		for _, r := range requests {
			if !serve(r) {
				waiting = append(waiting, r)
			}
		}
		requests = waiting
	}
}
