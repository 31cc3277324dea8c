// Package mongoconnect reaches MongoDB, to read it or to fill it.
package mongoconnect

import (
	"errors"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/waltrail/waltrail/internal/problem"
)

// Parse takes a connection string that names a database. Its error does not quote it.
func Parse(url string) (client *options.ClientOptions, database string, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), "://")
	url = strings.ToLower(scheme) + "://" + rest
	parsed, err := connstring.ParseAndValidate(url)
	if err != nil {
		return nil, "", problem.Newf(
			"write it as mongodb://user:password@host/shop, with a password's special characters as %XX",
			"the address is not a valid MongoDB connection string",
		)
	}
	if parsed.Database == "" {
		return nil, "", problem.Newf(
			"write it as mongodb://host/shop, perhaps with ?authSource=admin",
			"the address names no database",
		)
	}
	return options.Client().
			SetAppName("waltrail").
			SetServerSelectionTimeout(10 * time.Second).
			ApplyURI(url).
			SetReadPreference(readpref.Primary()),
		parsed.Database, nil
}

// HasCode reports whether a server has answered with one of the codes.
func HasCode(err error, codes ...int) bool {
	answer, found := errors.AsType[mongo.ServerError](err)
	return found && slices.ContainsFunc(codes, answer.HasErrorCode)
}
