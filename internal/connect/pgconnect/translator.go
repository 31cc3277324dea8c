package pgconnect

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/codec/pgcharset"
	"github.com/waltrail/waltrail/internal/problem"
)

// translator stands between pgx and a server that sends and takes text in its database's encoding, so that pgx sees
// only UTF-8. It converts queries, parameters, rows and errors, and so no query needs to know of the encoding.
// PostgreSQL's manual has the messages, under "Message Formats".
type translator struct {
	charset *pgcharset.Charset
	// server is the connection's original frontend, which talks to the socket.
	server pgproto3.Frontend
	// unread is the rest of the last message from the server, converted.
	unread []byte
	// formats are those of the columns of the rows that are arriving.
	formats []int16

	// pending has the requests that the server has not yet answered. One goroutine may write while another reads.
	pending []request
	mutex   sync.Mutex
}

// request is a message whose answer changes the formats of the rows after it.
type request struct {
	// ends is set for a Query or a Sync, which ReadyForQuery answers. Otherwise it is a Bind, with these formats.
	ends    bool
	formats []int16
}

// The first bytes of the messages that the translator reads on their way to the server.
const (
	queryMessage = 'Q'
	parseMessage = 'P'
	bindMessage  = 'B'
	syncMessage  = 'S'
)

// headerSize is that of a message's first byte and its length. The length counts itself.
const headerSize = 5

// errBypassed ends a connection on which PgConn.ExecBatch was used. That alone writes straight to the socket, so its
// text would be stored unconverted. A pgconn.Pipeline or a pgx.Batch does the same job.
var errBypassed = errors.New("a statement was sent without converting its text; report this as a bug")

// insertTranslator makes a frontend talk through a translator. It is replaced in place, because pgx builds it before
// the encoding is known, and other databases are not to pay for a layer that does nothing.
func insertTranslator(frontend *pgproto3.Frontend, charset *pgcharset.Charset) *translator {
	t := &translator{charset: charset, server: *frontend}
	*frontend = *pgproto3.NewFrontend(t, t)
	return t
}

// Read returns the server's messages, with their text as UTF-8.
func (t *translator) Read(into []byte) (int, error) {
	if len(t.unread) == 0 {
		message, err := t.server.Receive()
		if err != nil {
			return 0, err
		}
		if t.unread, err = t.decodeMessage(message); err != nil {
			return 0, err
		}
	}
	n := copy(into, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *translator) decodeMessage(message pgproto3.BackendMessage) ([]byte, error) {
	switch message := message.(type) {
	case *pgproto3.BindComplete:
		bind, sent := t.takeBind()
		if !sent {
			return nil, errBypassed
		}
		t.formats = bind.formats
	case *pgproto3.ReadyForQuery:
		t.formats = nil
		t.takeUpToEnd()
	case *pgproto3.DataRow:
		convertValues(message.Values, t.formats, t.charset.Decode)
	case *pgproto3.ParameterStatus:
		if message.Name == "client_encoding" {
			message.Value = "UTF8"
		}
	case *pgproto3.ErrorResponse, *pgproto3.NoticeResponse:
		// These hold nothing but text.
		whole, err := message.Encode(nil)
		if err != nil {
			return nil, err
		}
		return appendMessage(nil, whole[0], t.charset.Decode(whole[headerSize:])), nil
	}
	return message.Encode(nil)
}

// Write sends messages with their text in the database's encoding. pgx writes only whole ones.
func (t *translator) Write(messages []byte) (int, error) {
	var converted []byte
	for rest := messages; len(rest) > 0; {
		if len(rest) < headerSize || len(rest) <= int(binary.BigEndian.Uint32(rest[1:])) {
			return 0, errors.New("a message to the server is incomplete")
		}
		size := 1 + binary.BigEndian.Uint32(rest[1:])
		var err error
		if converted, err = t.appendEncoded(converted, rest[0], rest[headerSize:size]); err != nil {
			return 0, err
		}
		rest = rest[size:]
	}
	// Whatever its name says, this writes any bytes as they are.
	if err := t.server.SendUnbufferedEncodedCopyData(converted); err != nil {
		return 0, err
	}
	return len(messages), nil
}

// appendEncoded appends one message for the server, or fails if the encoding lacks one of its characters.
func (t *translator) appendEncoded(to []byte, kind byte, body []byte) ([]byte, error) {
	fits := true
	encode := func(text []byte) []byte {
		raw, ok := t.charset.Encode(text)
		fits = fits && ok
		return raw
	}

	to, err := t.appendConverted(to, kind, body, encode)
	if !fits {
		return nil, problem.Newf("use only names, patterns and values that this encoding can hold",
			"a statement has a character that the database's encoding, %s, lacks", t.charset.Name())
	}
	return to, err
}

func (t *translator) appendConverted(to []byte, kind byte, body []byte, encode conversion) ([]byte, error) {
	switch kind {
	case queryMessage:
		t.expect(request{ends: true})
		body = encode(body)
	case syncMessage:
		t.expect(request{ends: true})
	case parseMessage:
		var parse pgproto3.Parse
		if err := parse.Decode(body); err != nil {
			return nil, err
		}
		parse.Query = string(encode([]byte(parse.Query)))
		return parse.Encode(to)
	case bindMessage:
		var bind pgproto3.Bind
		if err := bind.Decode(body); err != nil {
			return nil, err
		}
		t.expect(request{formats: bind.ResultFormatCodes})
		convertValues(bind.Parameters, bind.ParameterFormatCodes, encode)
		return bind.Encode(to)
	}
	return appendMessage(to, kind, body), nil
}

func appendMessage(to []byte, kind byte, body []byte) []byte {
	to = append(to, kind)
	to = binary.BigEndian.AppendUint32(to, uint32(len(body)+headerSize-1))
	return append(to, body...)
}

func (t *translator) expect(r request) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.pending = append(t.pending, r)
}

// takeBind returns the Bind that the server has just accepted, and reports whether it went through the translator.
func (t *translator) takeBind() (bind request, sent bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if len(t.pending) == 0 || t.pending[0].ends {
		return request{}, false
	}
	bind = t.pending[0]
	t.pending = t.pending[1:]
	return bind, true
}

// takeUpToEnd forgets the first Query or Sync, and any Bind before it that the server skipped after an error.
func (t *translator) takeUpToEnd() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	end := slices.IndexFunc(t.pending, func(r request) bool { return r.ends })
	t.pending = t.pending[end+1:]
}

// conversion turns text from one encoding into the other. It returns nil, which is NULL, as nil.
type conversion func(text []byte) []byte

// convertValues replaces a row's or a statement's values. With no formats all are text, and one format holds for all.
func convertValues(values [][]byte, formats []int16, convert conversion) {
	for i, value := range values {
		if len(formats) == 0 || formats[min(i, len(formats)-1)] == pgtype.TextFormatCode {
			values[i] = convert(value)
		} else {
			values[i] = convertTextArray(value, convert)
		}
	}
}

var textTypes = []uint32{pgtype.TextOID, pgtype.NameOID, pgtype.VarcharOID, pgtype.BPCharOID}

// convertTextArray converts the elements of a list of strings, which is the only text that pgx asks for in binary
// format. The list says what it is in its first bytes. Any other value is returned as it is.
func convertTextArray(value []byte, convert conversion) []byte {
	// The header has the dimensions, a flag for NULLs, the elements' type, their count and the first index.
	const arrayHeaderSize, lengthSize = 20, 4
	number := binary.BigEndian.Uint32
	if len(value) < arrayHeaderSize || number(value) != 1 || !slices.Contains(textTypes, number(value[8:])) {
		return value
	}

	converted := slices.Clone(value[:arrayHeaderSize])
	for rest := value[arrayHeaderSize:]; len(rest) > 0; {
		if len(rest) < lengthSize || int(int32(number(rest))) > len(rest)-lengthSize {
			return value
		}
		length := int32(number(rest))
		if isNull := length < 0; isNull {
			converted = append(converted, rest[:lengthSize]...)
			rest = rest[lengthSize:]
			continue
		}
		element := convert(rest[lengthSize:][:length])
		converted = binary.BigEndian.AppendUint32(converted, uint32(len(element)))
		converted = append(converted, element...)
		rest = rest[lengthSize:][length:]
	}
	return converted
}
