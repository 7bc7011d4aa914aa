// Declarations that the standard library lacks. Generic aliases need Go 1.24.
package corners

type Set[K comparable] = map[K]struct{}

type Tree[T interface{ Less(T) bool }] struct{ Left, Right *Tree[T] }

type Cell[P *int,] struct{ Value P }

type Either interface{ ~int | Tree[Key] }

type Key int

func (a Key) Less(b Key) bool { return a < b }

func (*Tree[_]) Clear() {}

func Keys[K comparable, V any](m map[K]V) Set[K] { return nil }

func Count(all func(func() bool)) (int, error) {
	for range all {
		return 1, nil
	}
	return 0, nil
}

var Sink chan<- <-chan func(...any) func() struct{ Set[Key] }

const (
	Quote             = '\''
	Beyond            = 'a' + 1<<40
	Tiny              = -1e-3000
	Whole             = 1e30
	Ratio  float32    = 1.0 / 3
	Wave   complex128 = 3
	Real              = 2 + 0i
)
