package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/wire/wait"
)

type slowPing time.Duration

func (d slowPing) FlushWithContext(ctx context.Context) error {
	return wait.Sleep(ctx, time.Duration(d))
}

func TestALostRequestIsSentAgain(t *testing.T) {
	for name, test := range map[string]struct {
		answerTimes []time.Duration // by request; any further one is lost
		pingTime    time.Duration
		want        int32
		wantTime    time.Duration
		wantErr     error
	}{
		"answered":     {answerTimes: []time.Duration{0, 0}, want: 1},
		"lost twice":   {answerTimes: []time.Duration{time.Hour, time.Hour, 0}, want: 3, wantTime: 3 * time.Second},
		"only slow":    {answerTimes: []time.Duration{4 * time.Second, 4 * time.Second}, want: 1, wantTime: 4 * time.Second},
		"a slow link":  {answerTimes: []time.Duration{4 * time.Second, 0}, pingTime: 3500 * time.Millisecond, want: 1, wantTime: 4 * time.Second},
		"never coming": {wantTime: requestTimeout, wantErr: context.DeadlineExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), requestTimeout)
			defer cancel()
			var sent atomic.Int32
			began := time.Now()
			got, err := resend(ctx, slowPing(test.pingTime), func(ctx context.Context) (int32, error) {
				number := sent.Add(1)
				var answer <-chan time.Time
				if int(number) <= len(test.answerTimes) {
					answer = time.After(test.answerTimes[number-1])
				}
				select {
				case <-answer:
					return number, nil
				case <-ctx.Done():
					return 0, ctx.Err()
				}
			})
			if got != test.want || !errors.Is(err, test.wantErr) || time.Since(began) != test.wantTime {
				t.Errorf("%s: got the answer to request %d and %v, after %v", name, got, err, time.Since(began))
			}
		})
	}
}
