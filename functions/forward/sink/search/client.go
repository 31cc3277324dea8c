// Package search keeps an index of OpenSearch or Elasticsearch for each topic.
package search

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// domainHost finds the region in a domain's endpoint for IPv4, or in its dual-stack one.
var domainHost = regexp.MustCompile(`\.([a-z0-9-]+)\.es\.amazonaws\.com|\.aos\.([a-z0-9-]+)\.on\.aws`)

// New takes opensearch://[user:password@]host[:port][/path], or elasticsearch://.
func New(at *serviceurl.Address) (sink.Target, error) {
	signed := at.Option("auth") == "aws"
	config, err := at.TLS(signed || at.HasLogin() || strings.HasSuffix(at.Host, ":443"))
	if !signed && at.Option("auth") != "" {
		err = problem.Newf("write auth=aws to sign requests, or give a login", "the option auth is unknown")
	}
	if strings.Contains(at.Host, ".aoss.") {
		err = problem.Newf("use a managed domain", "OpenSearch Serverless is not supported")
	}
	base := url.URL{Scheme: "http", Host: at.Host, Path: "/" + at.Path}
	if config != nil {
		base.Scheme = "https"
	}
	return sink.Target{
			Traits: sink.Traits{Form: sink.Documents, MaxSize: 100 << 20},
			Open: func(ctx context.Context) (_ sink.Sink, err error) {
				c := &cluster{
					base:      base,
					transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config},
				}
				if !signed {
					c.user, c.password, err = at.Login(ctx)
					return c, err
				}
				loaded, err := awsconfig.Load(ctx)
				if host := domainHost.FindStringSubmatch(at.Host); host != nil {
					loaded.Region = cmp.Or(host[1], host[2])
				}
				c.aws = &loaded
				return c, err
			},
		}, cmp.Or(
			at.Allow("/", "tls", "ca", "auth"),
			err,
		)
}

type cluster struct {
	base           url.URL
	transport      *http.Transport
	user, password string
	aws            *aws.Config
}

func (c *cluster) Close() { c.transport.CloseIdleConnections() }

var errTooLarge = errors.New("the request is larger than the cluster takes")

// post decodes the answer to a request. An error leaves the answer's text out, since that may quote a document.
func post[Answer any](
	ctx context.Context,
	c *cluster,
	endpoint, contentType string,
	body []byte,
) (answer Answer, err error) {
	request, err := http.NewRequestWithContext(
		ctx,
		http.MethodPost,
		c.base.JoinPath(endpoint).String(),
		bytes.NewReader(body),
	)
	if err != nil {
		return answer, problem.New("check the sink's address", err)
	}
	request.Header.Set("Content-Type", contentType)
	if err := c.authorize(request, body); err != nil {
		return answer, problem.Temporary("check the AWS credentials", err)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return answer, problem.Temporary("check that the cluster is up, and the options tls and ca", err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		if json.NewDecoder(response.Body).Decode(&answer) != nil {
			return answer, problem.Temporary(
				"check the sink's address",
				fmt.Errorf("the answer of %s is cut short, or is not a cluster's", endpoint),
			)
		}
		return answer, nil
	case http.StatusRequestEntityTooLarge:
		return answer, errTooLarge
	}
	return answer, problem.Temporary(
		"check the login, its rights and the cluster's health",
		fmt.Errorf("%s answers %s", endpoint, response.Status),
	)
}

func (c *cluster) authorize(request *http.Request, body []byte) error {
	if c.user != "" {
		request.SetBasicAuth(c.user, c.password)
	}
	if c.aws == nil {
		return nil
	}
	keys, err := c.aws.Credentials.Retrieve(request.Context())
	if err != nil {
		return err
	}
	return v4.NewSigner().SignHTTP(request.Context(), keys, request, store.Hash(body), "es", c.aws.Region, time.Now())
}
