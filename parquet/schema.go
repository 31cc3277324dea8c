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

type namedNode struct {
	pq.Node
	name string
}

func (n namedNode) Name() string { return n.name }

// Value serves the library's reflection, which is never used here.
func (namedNode) Value(reflect.Value) reflect.Value { return reflect.Value{} }

func newSchema(name string, nodes []namedNode) *pq.Schema {
	group := orderedGroup{Group: pq.Group{}}
	for _, node := range nodes {
		group.Group[node.name] = node.Node
		group.fields = append(group.fields, node)
	}
	return pq.NewSchema(name, group)
}

func dictionary(node pq.Node) pq.Node { return pq.Encoded(node, &pq.RLEDictionary) }

func instant() pq.Node { return pq.Timestamp(pq.Microsecond) }

// textMap is an optional map<string,string>. It takes three field ids, from id on.
func textMap(id int) pq.Node {
	entries := pq.Map(pq.FieldID(dictionary(pq.String()), id+1), pq.FieldID(pq.Optional(pq.String()), id+2))
	return pq.FieldID(pq.Optional(entries), id)
}

// Definition levels of the entries of an optional map, and of the elements of an optional list.
const (
	levelNone    = 0
	levelEmpty   = 1
	levelNull    = 2
	levelPresent = 3
)
