package cpu

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// Pages that are back with the system read as zero.
func TestDiscardScratchGivesBackOnlyTheNamedBuffers(t *testing.T) {
	const rows, cols = 64, 1024 // whole pages of any size
	d, err := New(kernels.Supported()[0], 1, device.Limits{InputRows: rows, InputCols: cols})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	var buffers [2]device.Buffer
	for i := range buffers {
		if buffers[i], err = d.NewBuffer(rows, cols); err != nil {
			t.Fatal(err)
		}
		d.Write(buffers[i], slices.Repeat([]float32{1}, rows*cols))
	}
	d.inputs.slots[0].data[0] = 1
	d.DiscardScratch(buffers[:1])
	if gone, kept := d.Read(buffers[0], rows-1)[0], d.Read(buffers[1], rows-1)[0]; gone != 0 || kept != 1 || d.inputs.slots[0].data[0] != 0 {
		t.Errorf("the discarded buffer has %v, the other %v, and the device's own %v", gone, kept, d.inputs.slots[0].data[0])
	}
}
