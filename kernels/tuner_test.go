package kernels

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestTheFasterWayWinsThroughNoiseAndChange(t *testing.T) {
	var tuner readTuner
	rng := rand.New(rand.NewPCG(1, 1))
	for _, faster := range []int{1, manyCursors, 1} {
		const settling, products = 500 * trialPeriod, 1000 * trialPeriod
		chosen := 0
		for i := range products {
			cursors, isTrial := tuner.next()
			work := 1000 << rng.IntN(2)
			took := float64(work) * (1 + 0.3*rng.Float64())
			if cursors != faster {
				took *= 1.1
			}
			if i%2 == 0 { // whichever comes first or second in a trial finds the caches cold
				took *= 1.2
			}
			if cursors == faster && rng.IntN(50) == 0 { // an interrupt
				took *= 1000
			}
			if isTrial {
				tuner.record(work, time.Duration(took))
			}
			if i >= settling && cursors == faster {
				chosen++
			}
		}
		if share := float64(chosen) / (products - settling); share < 0.95 {
			t.Errorf("%d cursors are faster, and got %.0f%% of the products", faster, 100*share)
		}
	}
}
