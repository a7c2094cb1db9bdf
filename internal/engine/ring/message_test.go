package ring

import (
	"testing"
	"time"

	"github.com/sluice/sluice/metrics"
)

// A short step that waits behind a long one takes as long to come back, which would make rows seem free.
func TestAPassIsTimedWithoutItsWaitsBehindOthers(t *testing.T) {
	const ms = time.Millisecond
	p := Pass{
		Costs: []cost{{Compute: 1 * ms, ExpertWait: 2 * ms, Wait: time.Second}, {TableWait: 4 * ms, Wait: time.Second}},
		Hops:  []metrics.Edge{{TxMS: 8}, {InFlightMS: 16}, {RxMS: 32}},
	}
	if got := p.Elapsed(); got != 63*ms {
		t.Errorf("it took %v", got)
	}
}
