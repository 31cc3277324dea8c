package kafkaclient

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// Registry takes http://[user:password@]host[:port][/path] or https://.
func Registry(at *serviceurl.Address) (*sr.Client, error) {
	if at.Scheme != "http" && at.Scheme != "https" {
		return nil, problem.Newf("write it as https://host:8081", "the registry's address is not a web address")
	}
	config, err := at.TLS(at.Scheme == "https")
	if err = cmp.Or(at.Allow("/", "ca"), err); err != nil {
		return nil, err
	}
	return sr.NewClient(
		sr.URLs(strings.TrimSuffix(at.Scheme+"://"+at.Host+"/"+at.Path, "/")),
		sr.HTTPClient(
			&http.Client{
				Timeout:   30 * time.Second,
				Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config},
			},
		),
		sr.PreReq(func(request *http.Request) error {
			user, password, err := at.Login(request.Context())
			if user != "" {
				request.SetBasicAuth(user, password)
			}
			return err
		}),
	)
}

// RegistryError adds an answer's status, and cuts its text short. The client gives only the body, which from a proxy is empty or a whole page.
func RegistryError(err error) error {
	if answer, found := errors.AsType[*sr.ResponseError](err); found {
		return fmt.Errorf(
			"the registry answers %d %s: %.200q",
			answer.StatusCode,
			http.StatusText(answer.StatusCode),
			answer.Error(),
		)
	}
	return err
}
