package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

const defaultListedJobs = 10

// historyFlags select jobs from a server's history.
type historyFlags struct {
	slowest, failed, recent int // how many to list
	filter                  metrics.HistoryQuery
	until                   pflag.Value
}

func (f *historyFlags) register(flags *pflag.FlagSet, now time.Time) {
	list := func(target *int, name, usage string) {
		flags.VarPF(newValue("N", target, 0, parseListedJobs), name, "", usage).NoOptDefVal = strconv.Itoa(defaultListedJobs)
	}
	list(&f.slowest, "slowest", "list the slowest jobs")
	list(&f.failed, "failed", "list the jobs that failed; with --slowest, the slowest of them")
	list(&f.recent, "recent", "list the jobs that ended last")
	moment := func(target *time.Time) pflag.Value {
		return newValue("time", target, time.Time{}, func(text string) (time.Time, error) { return parseMoment(text, now) })
	}
	flags.Var(moment(&f.filter.Since), "since",
		"list only jobs that waited or ran after this: 2h or 3d ago, 14:30, 2027-01-02 14:30, or RFC 3339")
	f.until = moment(&f.filter.Until)
	flags.Var(f.until, "until", "list only jobs that waited or ran before this")
	flags.StringVar(&f.filter.Batch, "batch", "", "list only the jobs of the batch with this `name`")
	flags.StringVar(&f.filter.Search, "search", "",
		"list only jobs with each word of this `text` in an id, batch, model, route, error or bottleneck")
}

// query returns nil if no flag asks for a list. args may have the N of "--slowest N", which pflag takes only after an "=".
func (f *historyFlags) query(args []string) (_ *metrics.HistoryQuery, err error) {
	query := f.filter
	query.Limit, query.Failed = cmp.Or(f.slowest, f.recent, f.failed), f.failed > 0
	if f.failed != 0 && f.failed != defaultListedJobs {
		query.Limit = f.failed
	}
	// At 14:20, "--since 14:00 --until 14:30" does not mean yesterday's 14:30.
	if tomorrow := query.Until.AddDate(0, 0, 1); f.untilIsTimeOfDay() && query.Until.Before(query.Since) && tomorrow.After(query.Since) {
		query.Until = tomorrow
	}
	switch {
	case query.Limit == 0 && len(args) > 0:
		return nil, wrongCall("%q needs --slowest, --failed or --recent before it; for one job, use 'sluice explain ID'", args[0])
	case query == metrics.HistoryQuery{}:
		return nil, nil
	case f.slowest > 0 && f.recent > 0:
		return nil, wrongCall("--slowest and --recent are two orders: give one")
	case !query.Until.IsZero() && query.Until.Before(query.Since):
		return nil, wrongCall("--until (%s) is before --since (%s)", query.Until.Format(time.DateTime), query.Since.Format(time.DateTime))
	case f.slowest > 0:
		query.Order = metrics.OrderSlowest
	}
	query.Limit = cmp.Or(query.Limit, defaultListedJobs)
	if len(args) > 0 {
		if query.Limit, err = parseListedJobs(args[0]); err != nil {
			return nil, wrongCall("%q is no count of jobs: %w", args[0], err)
		}
	}
	return &query, nil
}

func (f *historyFlags) untilIsTimeOfDay() bool {
	return strings.Contains(f.until.String(), ":") && !strings.Contains(f.until.String(), "-")
}

func parseListedJobs(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > metrics.MaxHistoryRows {
		return 0, fmt.Errorf("use a whole number from 1 to %d", metrics.MaxHistoryRows)
	}
	return n, nil
}

// parseMoment reads a time in now's zone, or how long before now it was. A time of day means the last time that it came.
func parseMoment(text string, now time.Time) (time.Time, error) {
	if moment, err := wire.ParseTime(text, now); err == nil {
		return moment, nil
	}
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if clock, err := time.Parse(layout, text); err == nil {
			today := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			if today.After(now) {
				return today.AddDate(0, 0, -1), nil
			}
			return today, nil
		}
	}
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if moment, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return moment, nil
		}
	}
	return time.Time{}, errors.New("use how long ago (90m, 2h, 3d), a time of day (14:30), a date (2027-01-02 14:30), or RFC 3339")
}
