package parquet

import (
	"reflect"

	pq "github.com/parquet-go/parquet-go"
)

// orderedGroup keeps its fields in the order given, where pq.Group would sort them by name.
type orderedGroup struct {
	pq.Group
	fields []pq.Field
}

func (g orderedGroup) Fields() []pq.Field { return g.fields }

// namedNode is a top-level field of a schema. It implements pq.Field.
type namedNode struct {
	pq.Node
	name string
}

func (n namedNode) Name() string { return n.name }

// Value is there for the library's mapping of Go structs to rows, which is never used here.
func (namedNode) Value(reflect.Value) reflect.Value { return reflect.Value{} }

func newSchema(name string, nodes []namedNode) *pq.Schema {
	group := orderedGroup{Group: pq.Group{}}
	for _, node := range nodes {
		group.Group[node.name] = node.Node
		group.fields = append(group.fields, node)
	}
	return pq.NewSchema(name, group)
}

// dictionary marks a node for dictionary encoding.
func dictionary(node pq.Node) pq.Node { return pq.Encoded(node, &pq.RLEDictionary) }

// instant is a timestamp in UTC, in microseconds.
func instant() pq.Node { return pq.Timestamp(pq.Microsecond) }

// textMap is an optional map<string,string>. It takes three field ids: its own, its keys' and its values'.
func textMap(id int) pq.Node {
	key := pq.FieldID(dictionary(pq.String()), id+1)
	value := pq.FieldID(pq.Optional(pq.String()), id+2)
	return pq.FieldID(pq.Optional(pq.Map(key, value)), id)
}

// list is an optional list of optional elements. It takes two field ids: its own and its elements'.
func list(element pq.Node, id int) pq.Node {
	element = pq.FieldID(pq.Optional(element), id+1)
	return pq.FieldID(pq.Optional(pq.List(element)), id)
}

// The definition levels of an optional map's values, and of an optional list's elements.
const (
	levelNone    = 0 // the map or list is NULL; also the level of NULL in a plain optional field
	levelEmpty   = 1 // it has no entries
	levelNull    = 2 // this entry's value is NULL
	levelPresent = 3 // this entry has a value
)
