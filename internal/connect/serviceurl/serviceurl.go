// Package serviceurl reads the URLs of sinks, and of the sources whose drivers do not.
package serviceurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/waltrail/waltrail/internal/connect/secrets"
	"github.com/waltrail/waltrail/internal/problem"
)

// Address is a URL or an ARN. No error quotes it, since it may hold a password.
type Address struct {
	// Scheme is in lowercase. For an ARN it is the service.
	Scheme string
	// Host is the whole of an ARN.
	Host, Path string
	// Secret, if set, is in Secrets Manager. Vault gives the user and password, and RootCA has certificates as PEM.
	Secret string
	Vault  func(ctx context.Context, host, user string) (name, password string, err error)
	RootCA []byte

	user    *url.Userinfo
	options map[string]string
}

// Parse reads scheme://[user:password@]host[/path][?option=value], an ARN, or - for standard output.
func Parse(text, secret string) (*Address, error) {
	a := &Address{options: map[string]string{}}
	if a.Secret = strings.TrimSpace(secret); a.Secret != "" {
		a.Vault = secrets.Password(a.Secret, "the sink's secret")
	}
	if text = strings.TrimSpace(text); text == "-" {
		a.Scheme = "stdout"
		return a, nil
	}
	if name, err := arn.Parse(text); err == nil {
		a.Scheme = name.Service
		a.Host = text
		return a, nil
	}
	parsed, err := url.Parse(text)
	var query url.Values
	if err == nil {
		query, err = url.ParseQuery(parsed.RawQuery)
	}
	if err != nil || parsed.Scheme == "" || parsed.Host == "" || parsed.Fragment != "" ||
		strings.Contains(parsed.Path+parsed.RawQuery, "@") {
		return nil, problem.Newf(
			"write it as scheme://user:password@host:port, with a password's special characters as %XX",
			"the address is not a URL, an ARN or -",
		)
	}
	a.Scheme = parsed.Scheme
	a.Host = parsed.Host
	a.Path = strings.Trim(parsed.Path, "/")
	a.user = parsed.User
	for name, values := range query {
		a.options[strings.ToLower(name)] = values[len(values)-1]
	}
	return a, nil
}

// Allow refuses any other option. An address that takes no path leaves out "/".
func (a *Address) Allow(options ...string) error {
	if a.Path != "" && !slices.Contains(options, "/") {
		return problem.Newf("leave it out; the setting `topic` names topics", "a %s address has no path", a.Scheme)
	}
	options = slices.DeleteFunc(options, func(name string) bool { return name == "/" })
	for name := range a.options {
		if !slices.Contains(options, name) {
			return problem.Newf(
				"it takes "+cmp.Or(strings.Join(options, ", "), "none"),
				"a %s address has no option %.30q",
				a.Scheme,
				name,
			)
		}
	}
	return nil
}

// Option returns one's value in lowercase, or "".
func (a *Address) Option(name string) string { return strings.ToLower(a.options[name]) }

// HasLogin reports whether Login has anything to give.
func (a *Address) HasLogin() bool { return a.user != nil || a.Vault != nil }

// Login reads the secret anew, so that it may rotate.
func (a *Address) Login(ctx context.Context) (user, password string, err error) {
	if a.Vault != nil {
		return a.Vault(ctx, a.Host, a.user.Username())
	}
	password, _ = a.user.Password()
	return a.user.Username(), password, nil
}

// TLS follows the options tls and ca, and returns nil for none.
func (a *Address) TLS(byDefault bool) (*tls.Config, error) {
	on, err := strconv.ParseBool(
		cmp.Or(a.Option("tls"), strconv.FormatBool(byDefault || a.options["ca"] != "" || a.RootCA != nil)),
	)
	if err != nil {
		return nil, problem.Newf("write tls=true or tls=false", "the option tls is neither")
	}
	if !on && a.RootCA != nil {
		return nil, problem.Newf("choose one", "tls=false and --source-ca are both given")
	} else if !on {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	certificates := a.RootCA
	if a.options["ca"] != "" {
		certificates, err = os.ReadFile(a.options["ca"])
	} else if certificates == nil {
		return config, nil
	}
	if config.RootCAs = x509.NewCertPool(); err == nil && !config.RootCAs.AppendCertsFromPEM(certificates) {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, problem.New("name a PEM file", fmt.Errorf("the option ca: %w", err))
	}
	return config, nil
}
