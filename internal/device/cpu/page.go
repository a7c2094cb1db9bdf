package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/host/memory"
)

// page is a mapping of its own, so it comes zeroed, holds nothing of an earlier job, and goes back to
// the system when it is freed.
type page struct{ data []byte }

func (d *Device) NewPage(bytes int) (device.Page, error) {
	data, err := memory.Map(bytes)
	if err != nil {
		return nil, err
	}
	return &page{data}, nil
}

func (p *page) Read(dst []byte, offset int)  { copy(dst, p.data[offset:][:len(dst)]) }
func (p *page) Write(offset int, src []byte) { copy(p.data[offset:][:len(src)], src) }
func (p *page) CopyFrom(src device.Page)     { copy(p.data, src.(*page).data) }

func (p *page) Free() {
	if err := memory.Unmap(p.data); err != nil {
		panic("cpu: a page was freed twice: " + err.Error())
	}
	p.data = nil
}
