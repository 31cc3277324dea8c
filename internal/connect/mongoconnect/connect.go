// Package mongoconnect reads MongoDB connection strings, for the MongoDB source and for restore. Its main type is
// Target, the database that restore fills.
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

// Parse reads a connection string, which must name a database. Errors do not quote it, since it may contain a password.
func Parse(url string) (client *options.ClientOptions, database string, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), "://")
	url = strings.ToLower(scheme) + "://" + rest
	parsed, err := connstring.ParseAndValidate(url)
	if err != nil {
		const fix = "write it as mongodb://user:password@host/shop, with a password's special characters as %XX"
		return nil, "", problem.Newf(fix, "the address is not a valid MongoDB connection string")
	}
	if parsed.Database == "" {
		const fix = "write it as mongodb://host/shop, perhaps with ?authSource=admin"
		return nil, "", problem.Newf(fix, "the address names no database")
	}

	// The connection string may override the settings before ApplyURI, but not the one after it.
	client = options.Client().
		SetAppName("waltrail").
		SetServerSelectionTimeout(10 * time.Second).
		ApplyURI(url).
		SetReadPreference(readpref.Primary())
	return client, parsed.Database, nil
}

// HasCode reports whether a server has answered with one of the codes.
func HasCode(err error, codes ...int) bool {
	answer, found := errors.AsType[mongo.ServerError](err)
	return found && slices.ContainsFunc(codes, answer.HasErrorCode)
}
