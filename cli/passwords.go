package cli

import (
	"bytes"
	"regexp"
)

// password finds the password of a URL or of a keyword string. Its first group is the text before the password.
var password = regexp.MustCompile(
	// A path has lost one of the URL's slashes, and a JSON log has escaped its quotes.
	`(:/+[^\s:/@"\[]*:)(?:(?:[^\s"\\]|\\.)*(@)|` +
		// An error may have cut the URL off before the @. A port has only digits.
		`\d*[A-Za-z%_-][^\s"]*)|` +
		`((?i:password)=)(?:'[^']*'|[^\s"&]+)`)

// hidePasswords returns an error or a log line without the passwords that it quotes. Any message may quote what was
// typed, and people type a database's URL in the wrong place.
func hidePasswords(text []byte) []byte {
	return password.ReplaceAllFunc(text, func(found []byte) []byte {
		if bytes.HasSuffix(found, []byte("/user:password@")) {
			return found // our own advice on how to write a URL
		}
		return password.ReplaceAll(found, []byte("${1}${3}xxxxx${2}"))
	})
}
