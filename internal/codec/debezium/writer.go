package debezium

// container is a kind of value that holds others.
type container int

const (
	structKind container = iota
	mapKind
	arrayKind
)

// writer appends a value in JSON or Avro. It is given the value part by part, in the order of its schema.
type writer interface {
	// buffer returns what has been written, which the caller may cut back or append to.
	buffer() *[]byte

	// null stands for an optional value that is missing, and present precedes one that is not.
	null()
	present()

	boolean(bool)
	integer(int64)
	// float takes the text of a number, NaN or an infinity, and reports false for any other.
	float(text []byte, bits int) bool
	// text takes valid UTF-8.
	text([]byte)
	binary([]byte)

	open(container)
	close(container)
	// field precedes each value of a struct. Its name must be escaped for JSON already.
	field(name string)
	// entry precedes each value of a map.
	entry(key []byte)
	// item precedes each value of an array.
	item()
}
