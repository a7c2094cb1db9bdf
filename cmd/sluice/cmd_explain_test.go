package main

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/metrics"
)

func TestHistoryOutlivesAKillAndARestart(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	start := func() *echoPipeline { return startEchoPipeline(t, 2, 1, nil, "--data-dir", dataDir) } // job 1 never ends

	killed := start()
	conn := connect(t, killed.url("nats"))
	check(t, request(t, conn, `{"id": "row 7", "batch": "reviews", "prompt": "0"}`).Err())
	js, err := jetstream.New(conn)
	check(t, err)
	eventually(t, "the history is stored", func() bool {
		stream, err := js.Stream(t.Context(), "sluice-history")
		return err == nil && stream.CachedInfo().State.Msgs > 0
	})
	killed.kill()

	stopped := start()
	conn = connect(t, stopped.url("nats"))
	request(t, conn, `{"id": "late", "prompt": "1", "timeout_s": 0.05}`)
	request(t, conn, `{"id": "wrong", "prompt": "swordfish"}`) // the stage's error quotes it
	check(t, stopped.cmd.Process.Signal(syscall.SIGTERM))
	stopped.exitStatus()

	p := start()
	for _, call := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"explain", "--batch", "reviews", "row 7"}, 0, `(?s)Outcome +succeeded.*attempt 1 .*  third .*Ledger.*the bottleneck`},
		{[]string{"explain", "late"}, 0, `failed with deadline: the job ran past its timeout of 50ms`},
		{[]string{"explain", "row 7"}, 1, `no job has the id "row 7": the history keeps .* batch's name`},
		{[]string{"stats", "--failed", "--since", "1h"}, 0, `(?s) wrong +stage_failed .*└ third failed.* late +deadline .*sluice explain wrong\n$`},
		{[]string{"stats", "--slowest", "1", "--search", "deadline"}, 0, `^The slowest.*\n.*\n.* late .*\n.*\nFor .*\n$`},
		{[]string{"stats", "--until", "1h"}, 0, `^The history has no jobs until`},
	} {
		got := sluice(t, append(call.args, "--nats", p.url("nats"))...)
		if text := got.stdout + got.stderr; got.status != call.status || !regexp.MustCompile(call.want).MatchString(text) {
			t.Errorf("%q ends with %d, and prints\n%s", call.args, got.status, text)
		}
	}

	for path, args := range map[string][]string{
		"/v1/requests?order=slowest&failed=true&limit=10&since=2020-01-01T00:00:00%2B02:00": {"stats", "--slowest", "--failed"},
		"/v1/requests/row%207?batch=reviews":                                                {"explain", "row 7", "--batch", "reviews"},
		"/v1/requests/wrong":                                                                {"explain", "wrong"},
	} {
		status, body := get(t, p.url("http")+path, "")
		printed := sluice(t, append(args, "--json", "--nats", p.url("nats"))...).stdout
		if status != http.StatusOK || !json.Valid([]byte(body)) || body != printed || strings.Contains(body, "swordfish") {
			t.Errorf("%s gives %d %s, and %q prints %s", path, status, body, args, printed)
		}
	}
	for path, want := range map[string]int{
		"/v1/requests/unheard-of": http.StatusNotFound, "/v1/requests?limit=many": http.StatusBadRequest,
		"/v1/requests?since=noon": http.StatusBadRequest, "/v1/requests?sort=slowest": http.StatusBadRequest,
	} {
		if status, body := get(t, p.url("http")+path, ""); status != want {
			t.Errorf("%s gives %d %s", path, status, body)
		}
	}
}

func TestHistoryFlags(t *testing.T) {
	t.Parallel()
	at := func(text string) time.Time {
		moment, err := time.Parse(time.RFC3339, text)
		check(t, err)
		return moment
	}
	type query = metrics.HistoryQuery
	for line, want := range map[string]any{ // a query, or a part of the error
		"--slowest":                         query{Order: "slowest", Limit: 10},
		"--slowest 25":                      query{Order: "slowest", Limit: 25},
		"--failed=3 --slowest":              query{Order: "slowest", Failed: true, Limit: 3},
		"--since 90m":                       query{Limit: 10, Since: at("2027-03-05T10:50:00Z")},
		"--recent --since 3d":               query{Limit: 10, Since: at("2027-03-02T12:20:00Z")},
		"--since 23:00 --until 1:30:05":     query{Limit: 10, Since: at("2027-03-04T21:00:00Z"), Until: at("2027-03-04T23:30:05Z")},
		"--since 14:00 --until 14:30":       query{Limit: 10, Since: at("2027-03-05T12:00:00Z"), Until: at("2027-03-05T12:30:00Z")},
		"--until 2027-03-01":                query{Limit: 10, Until: at("2027-02-28T22:00:00Z")},
		"--until 2027-03-01T08:00:00-05:00": query{Limit: 10, Until: at("2027-03-01T13:00:00Z")},
		"--since 1h --until 2h":             "is before --since",
		"--since -1h":                       "how long ago",
		"--since 25:00":                     "a time of day",
		"--slowest 501":                     "from 1 to 500",
		"--slowest --recent":                "give one",
		"chatcmpl-1":                        "sluice explain",
	} {
		var f historyFlags
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		f.register(flags, at("2027-03-05T14:20:00+02:00"))
		var got *query
		err := flags.Parse(strings.Fields(line))
		if err == nil {
			got, err = f.query(flags.Args())
		}
		if err == nil {
			got.Since, got.Until = got.Since.UTC(), got.Until.UTC()
		}
		if part, fails := want.(string); fails != (err != nil) || fails && !strings.Contains(err.Error(), part) || !fails && *got != want {
			t.Errorf("%s gives %+v, %v; want %+v", line, got, err, want)
		}
	}
}
