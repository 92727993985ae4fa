"""Keras's Adam and Adagrad, changed so that a step updates only the embedding rows that have a gradient."""

from typing import Any

import tensorflow as tf
import tf_keras


class _SparseOptimizer(tf_keras.optimizers.Optimizer):
    """Keeps `slot_count` zero-initialized slots for each variable, and applies weight decay row by row.

    Keras's own `weight_decay` rewrites whole tables in every step.
    """

    slot_count: int

    def __init__(self, learning_rate: Any, weight_decay: float, **options: Any) -> None:
        super().__init__(learning_rate=learning_rate, jit_compile=False, **options)
        self.row_weight_decay = weight_decay
        self.slots: list[list[tf.Variable]] = []
        # By variable id. Keras tracks this dict, which requires string keys.
        self.slot_indices: dict[str, int] = {}

    def build(self, var_list: list[tf.Variable]) -> None:
        """Create the slots of `var_list`, unless they exist."""
        # This skips the `build` of Adam or Adagrad, whose slots are reachable only through private attributes.
        tf_keras.optimizers.Optimizer.build(self, var_list)
        if self.slots:
            return
        strategy = tf.distribute.get_strategy()
        for index, variable in enumerate(var_list):
            # Under a distribution strategy, `update_step` receives one replica's copy of the variable.
            for copy in (variable, *strategy.experimental_local_results(variable)):
                self.slot_indices[str(id(copy))] = index
            slot_names = [f"slot{number}" for number in range(self.slot_count)]
            self.slots.append([self.add_variable_from_reference(variable, name) for name in slot_names])

    def get_slots(self, variable: tf.Variable) -> list[tf.Variable]:
        """Return the slots of `variable`."""
        return self.slots[self.slot_indices[str(id(variable))]]

    def compute_decay_factor(self) -> tf.Tensor:
        """Return what one step of decoupled weight decay multiplies a weight by."""
        return 1 - self.learning_rate * self.row_weight_decay


def _deduplicate_rows(gradient: tf.IndexedSlices) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the [R] distinct rows of a sparse gradient and their [R, dim] sums."""
    rows, positions = tf.unique(gradient.indices)
    return rows, tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))


class _AdamStep:
    """The scalars of one step, which all variables share."""

    def __init__(self, optimizer: "LazyAdam") -> None:
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        self.learning_rate = tf.convert_to_tensor(optimizer.learning_rate)
        self.decay_factor = optimizer.compute_decay_factor()
        self.beta_1 = tf.constant(optimizer.beta_1)
        self.beta_2 = tf.constant(optimizer.beta_2)
        self.epsilon = tf.constant(optimizer.epsilon)
        self.beta_1_power = tf.pow(self.beta_1, step)
        self.beta_2_power = tf.pow(self.beta_2, step)
        self.corrected_rate = self.learning_rate * tf.sqrt(1 - self.beta_2_power) / (1 - self.beta_1_power)


class LazyAdam(_SparseOptimizer, tf_keras.optimizers.Adam):
    """Adam with decoupled weight decay. A row's moments and decay advance only in steps that use the row."""

    slot_count = 2

    def __init__(self, learning_rate: Any, weight_decay: float = 0.0) -> None:
        super().__init__(learning_rate, weight_decay, beta_2=0.99, epsilon=1e-8)
        self._current_step: _AdamStep | None = None

    def apply_gradients(self, grads_and_vars: Any, **options: Any) -> Any:
        """Take one step."""
        self._current_step = None
        return super().apply_gradients(grads_and_vars, **options)

    def update_step(self, gradient: tf.Tensor | tf.IndexedSlices, variable: tf.Variable) -> None:
        """Apply one dense or sparse gradient to `variable`."""
        # Keras has set the step's learning rate only by now.
        step = self._current_step = self._current_step or _AdamStep(self)
        if isinstance(gradient, tf.IndexedSlices):
            self._update_rows(gradient, variable, step)
            return

        is_matrix = variable.shape.rank > 1  # Biases and normalization scales are not decayed.
        if self.row_weight_decay and is_matrix:
            variable.assign(variable * step.decay_factor, read_value=False)
        first_moment, second_moment = self.get_slots(variable)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=first_moment.handle,
            v=second_moment.handle,
            beta1_power=step.beta_1_power,
            beta2_power=step.beta_2_power,
            lr=step.learning_rate,
            beta1=step.beta_1,
            beta2=step.beta_2,
            epsilon=step.epsilon,
            grad=gradient,
        )

    def _update_rows(self, gradient: tf.IndexedSlices, variable: tf.Variable, step: _AdamStep) -> None:
        first_moment, second_moment = self.get_slots(variable)
        rows, row_gradients = _deduplicate_rows(gradient)
        new_first = self.beta_1 * tf.gather(first_moment, rows) + (1 - self.beta_1) * row_gradients
        new_second = self.beta_2 * tf.gather(second_moment, rows) + (1 - self.beta_2) * tf.square(row_gradients)
        update = step.corrected_rate * new_first / (tf.sqrt(new_second) + step.epsilon)
        new_values = tf.gather(variable, rows) * step.decay_factor - update
        first_moment.scatter_update(tf.IndexedSlices(new_first, rows))
        second_moment.scatter_update(tf.IndexedSlices(new_second, rows))
        variable.scatter_update(tf.IndexedSlices(new_values, rows))


class ProjectedAdagrad(_SparseOptimizer, tf_keras.optimizers.Adagrad):
    """Adagrad for embedding tables, which projects each updated row onto the ball of `radius`."""

    slot_count = 1

    def __init__(self, learning_rate: Any, radius: float, weight_decay: float = 0.0) -> None:
        super().__init__(learning_rate, weight_decay)
        self.radius = radius

    def update_step(self, gradient: tf.IndexedSlices, variable: tf.Variable) -> None:
        """Apply one sparse gradient to `variable`."""
        (accumulator,) = self.get_slots(variable)
        rows, row_gradients = _deduplicate_rows(gradient)
        squared_sums = tf.gather(accumulator, rows) + tf.square(row_gradients)
        update = self.learning_rate * row_gradients * tf.math.rsqrt(squared_sums + self.initial_accumulator_value)
        new_values = tf.gather(variable, rows) * self.compute_decay_factor() - update
        projected_values = tf.clip_by_norm(new_values, self.radius, axes=1)
        accumulator.scatter_update(tf.IndexedSlices(squared_sums, rows))
        variable.scatter_update(tf.IndexedSlices(projected_values, rows))
