//go:build integration && linux

package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
)

// eventually fails the test with the last error, unless try succeeds in time.
func (r *report) eventually(failure string, try func(context.Context) error) {
	r.holds(0, failure, try)
}

// holds is eventually for a state that must last for a while.
func (r *report) holds(length time.Duration, failure string, try func(context.Context) error) {
	waiting, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var last error
	for since, logged := time.Now(), time.Now(); ; {
		ctx, cancel := context.WithTimeout(context.Background(), requestTime)
		err := try(ctx)
		cancel()
		if err != nil {
			last, since = err, time.Now()
		} else if time.Since(since) >= length {
			return
		}
		if time.Since(logged) > 5*time.Second {
			logged = time.Now()
			r.t.Logf("waiting, since %s: %v", failure, last)
		}
		if wait.Sleep(waiting, 200*time.Millisecond) != nil {
			r.fail(failure, "%v", last)
			return
		}
	}
}

// awaitWhole demands that every process is ready, and that the pipeline lists the present workers and no others.
func (f *fleet) awaitWhole(c *client.Client) {
	f.report.eventually("the fleet is not whole", func(ctx context.Context) error {
		summary, err := c.Stats(ctx)
		if err != nil {
			return err
		}
		if summary.Backlog == nil || summary.Orchestrators != len(f.of(Orchestrator)) {
			return fmt.Errorf("%d orchestrators, and the backlog %v", summary.Orchestrators, summary.Backlog)
		}
		var listed, present []string
		for _, w := range summary.Workers {
			listed = append(listed, w.Replica)
			if w.State != "" && w.State != "spare" {
				err = errors.Join(err, fmt.Errorf("%s: %s", w.Replica, w.State))
			}
		}
		for _, m := range f.of(Worker, Part) {
			present = append(present, m.process.name)
		}
		slices.Sort(listed)
		slices.Sort(present)
		if listed = slices.Compact(listed); !slices.Equal(listed, present) {
			return fmt.Errorf("it lists %v, and has %v", listed, present)
		}
		for _, m := range f.of(Orchestrator) {
			health, getErr := get(ctx, m.process.url+"/health")
			if !strings.Contains(health, `"status":"ok"`) {
				err = errors.Join(err, getErr, fmt.Errorf("%s: %s", m.process.name, health))
			}
		}
		return err
	})
}

// checkNothingLeft demands that no job, page, pin, segment or goroutine outlives the work.
func (f *fleet) checkNothingLeft(c *client.Client, before idleState) {
	const figuresAge = 2500 * time.Millisecond // a worker's figures of its engine may be 2 s old
	f.report.holds(figuresAge, "something is left", func(ctx context.Context) error {
		summary, err := c.Stats(ctx)
		if err != nil {
			return err
		}
		return errors.Join(f.workLeft(summary), f.segmentsLeft(), f.growthSince(ctx, before))
	})
}

func (f *fleet) workLeft(s metrics.Summary) (err error) {
	if s.Backlog == nil || s.Backlog.Pending > 0 || s.Running > 0 || s.Waiting > 0 {
		err = fmt.Errorf("%d running jobs, %d waiting, and the backlog %+v", s.Running, s.Waiting, s.Backlog)
	}
	engines := map[string]*metrics.Engine{} // one stage of each worker shows it
	isUnloaded := map[string]bool{}
	for _, w := range s.Workers {
		if w.Running > 0 {
			err = errors.Join(err, fmt.Errorf("%s has %d jobs", w.Replica, w.Running))
		}
		engines[w.Replica] = cmp.Or(engines[w.Replica], w.Engine)
		isUnloaded[w.Replica] = w.AutoLayers && w.State == "spare"
	}
	for _, m := range f.of(Worker, Part) {
		switch e := engines[m.process.name]; {
		case !m.HasEngine() || isUnloaded[m.process.name]:
		case e == nil || e.ExpertCache == nil:
			err = errors.Join(err, fmt.Errorf("%s shows no engine", m.process.name))
		case e.Sequences > 0 || e.KVBytes > 0 || e.ExpertCache.Pins > 0:
			err = errors.Join(err, fmt.Errorf("%s has %d sequences, %d bytes of KV pages and %d pins",
				m.process.name, e.Sequences, e.KVBytes, e.ExpertCache.Pins))
		}
	}
	return err
}

// segmentsLeft also asks the kernel what each process has mapped or open, because a segment loses its name early.
func (f *fleet) segmentsLeft() (err error) {
	var ofLinks []string // one that the next part could not open keeps its name until the ring's first pass
	for _, m := range f.of(Worker, Part) {
		folder := fmt.Sprint("/proc/", m.process.cmd.Process.Pid)
		held, readErr := os.ReadFile(folder + "/maps")
		files, _ := filepath.Glob(folder + "/fd/*") // the pattern is valid
		for _, file := range files {
			path, _ := os.Readlink(file) // it may have been closed since
			held = fmt.Appendln(held, path)
		}
		segments := regexp.MustCompile(regexp.QuoteMeta(string(f.of(SharedMemory)[m.Host].disk))+`/\S+`).FindAllString(string(held), -1)
		slices.Sort(segments)
		allowed := 0
		if m.Class == Part {
			allowed = 2 // its ring's links, in and out
		}
		if segments = slices.Compact(segments); readErr != nil || len(segments) > allowed {
			err = errors.Join(err, readErr, fmt.Errorf("%s holds the segments %v", m.process.name, segments))
		}
		if m.Class == Part {
			ofLinks = append(ofLinks, segments...)
		}
	}
	for _, m := range f.of(SharedMemory) {
		named, _ := filepath.Glob(string(m.disk) + "/*") // the pattern is valid
		if named = slices.DeleteFunc(named, func(path string) bool { return slices.Contains(ofLinks, path) }); len(named) > 0 {
			err = errors.Join(err, fmt.Errorf("%s has the segments %v", m.Name, named))
		}
	}
	return err
}

// idleState is what the members take while they have no work.
type idleState struct{ goroutines, residentBytes, requestBytes map[*member]float64 }

func (f *fleet) measureIdle(ctx context.Context) (s idleState, _ error) {
	var errs [3]error
	s.goroutines, errs[0] = gauges(ctx, "go_goroutines", f.of(Orchestrator, Worker, Part))
	s.residentBytes, errs[1] = gauges(ctx, "process_resident_memory_bytes", f.of(Orchestrator, Worker, Part))
	s.requestBytes, errs[2] = gauges(ctx, "sluice_request_memory_used_bytes", f.of(Orchestrator)) // of the connection that asks
	return s, errors.Join(errs[:]...)
}

// logGrowth describes the processes that have been there all the time. Their caches have filled, so their memory has no limit here.
func (f *fleet) logGrowth(before idleState) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	now, _ := f.measureIdle(ctx) // checkNothingLeft has reported any error
	for _, m := range f.members {
		if m.Stays && now.residentBytes != nil {
			f.t.Logf("%s: from %.0f to %.0f goroutines, and from %.0f to %.0f MiB", m.Name,
				before.goroutines[m], now.goroutines[m], before.residentBytes[m]/(1<<20), now.residentBytes[m]/(1<<20))
		}
	}
}

func (f *fleet) growthSince(ctx context.Context, before idleState) error {
	const lateStarters = 15     // the readers of experts, a ring's links and the like start with the first need
	most := map[Class]float64{} // since a part's duties may change
	for m, count := range before.goroutines {
		most[m.Class] = max(most[m.Class], count)
	}
	now, err := f.measureIdle(ctx)
	for m, count := range now.goroutines {
		if count > most[m.Class]+lateStarters {
			err = errors.Join(err, fmt.Errorf("%s has %.0f goroutines, and had up to %.0f", m.process.name, count, most[m.Class]))
		}
	}
	for m, bytes := range now.requestBytes {
		if bytes > before.requestBytes[m] {
			err = errors.Join(err, fmt.Errorf("%s counts %.0f bytes of requests, and had %.0f", m.process.name, bytes, before.requestBytes[m]))
		}
	}
	return err
}

// gauges reads a Prometheus series without labels from each member.
func gauges(ctx context.Context, name string, members []*member) (map[*member]float64, error) {
	values := map[*member]float64{}
	for _, m := range members {
		series, err := get(ctx, m.process.url+"/metrics")
		if err != nil {
			return nil, err
		}
		_, series, _ = strings.Cut(series, "\n"+name+" ")
		value, _, _ := strings.Cut(series, "\n")
		if values[m], err = strconv.ParseFloat(value, 64); err != nil {
			return nil, fmt.Errorf("%s of %s: %w", name, m.process.name, err)
		}
	}
	return values, nil
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
