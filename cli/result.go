package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/safetext"
)

// Script is the result of a command that prints SQL.
type Script struct {
	SQL string `json:"sql"`
}

// String returns the SQL.
func (s Script) String() string { return s.SQL }

// Statements returns the SQL.
func (s Script) Statements() string { return s.SQL }

// sqlResult is a result that is printed as it is. An escape would change its meaning, so it quotes names SQL's way.
type sqlResult interface{ Statements() string }

// PrintResult writes a command's result to standard output, as JSON or as text.
func PrintResult[T fmt.Stringer](a *App, result T) error {
	a.EndProgress()
	text, err := resultText(result, a.JSON)
	if err != nil {
		return err
	}
	_, err = fmt.Println(strings.TrimSuffix(text, "\n"))
	return err
}

func resultText(result fmt.Stringer, asJSON bool) (string, error) {
	if asJSON {
		encoded, err := json.Marshal(result)
		return safetext.Line(string(encoded)), err
	}
	if sql, isSQL := result.(sqlResult); isSQL {
		return sql.Statements(), nil
	}
	return safetext.Lines(result.String()), nil
}
