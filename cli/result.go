package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

// Script is the result of a command that prints SQL.
type Script struct {
	SQL string `json:"sql"`
}

// String returns the SQL.
func (s Script) String() string { return s.SQL }

// PrintResult writes a command's result to standard output, as JSON or as text.
func PrintResult[T fmt.Stringer](a *App, result T) error {
	a.EndProgress()
	if a.JSON {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	_, err := fmt.Println(strings.TrimSuffix(result.String(), "\n"))
	return err
}
