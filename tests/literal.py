"""The papers' equations, written slowly and literally, as a second opinion.

It shares no code with the package: patsy builds the designs and statsmodels fits the logits.
Treatments are coded 0/1.
"""

import numpy as np
import patsy
import statsmodels.api as sm


class Literal:
    def __init__(self, stages, data):
        self.y = data["Y"].to_numpy()
        self.stages = []
        for stage in stages:
            rows = (
                data.eval(stage.eligible).to_numpy() if stage.eligible else np.ones(len(data), bool)
            )
            part = data[rows]
            free, contrast, assignment = (
                np.asarray(patsy.dmatrix(formula.split("~")[1], part))
                for formula in (stage.q, stage.contrast, stage.propensity)
            )
            arm = part[stage.treatment].to_numpy()
            chance = sm.Logit(arm, assignment).fit(disp=0, tol=1e-12).predict()
            self.stages.append((rows, free, contrast, arm, chance))

    def backward(self, method, policy=None, sign=1):
        """Each stage's psi and Q-values (2, n), and the mean of what the first passes back."""
        v, psis, tables = self.y.copy(), [], []
        for k in reversed(range(len(self.stages))):
            rows, h, c, a, pi = self.stages[k]
            x = np.column_stack([h, a[:, None] * c])
            z = np.column_stack([h, (a - pi)[:, None] * c]) if method == "alearning" else x
            z = z * np.abs(a - pi)[:, None] if method == "dwols" else z
            theta = np.linalg.solve(z.T @ x, z.T @ v[rows])
            beta, psi = theta[: h.shape[1]], theta[h.shape[1] :]
            best = sign * (c @ psi) > 0 if policy is None else policy[k][rows]
            if method == "qlearning":
                v[rows] = h @ beta + best * (c @ psi)
            else:
                v[rows] += (best - a) * (c @ psi)
            table = np.zeros((2, len(v)))
            table[:, rows] = h @ beta, h @ beta + c @ psi
            psis.insert(0, psi)
            tables.insert(0, table)
        return np.concatenate(psis), tables, v.mean()

    def value(self, method, policy, sign=1):
        return self.contributions(method, policy, sign).mean()

    def contributions(self, method, policy, sign=1):
        """Equations 5 to 7 of Zhang et al., in their terms of coarsening and its hazards."""
        n = len(self.y)
        tables = self.backward("qlearning", policy if method == "dr" else None, sign)[1]
        consistent, survival, total = np.ones(n, bool), np.ones(n), np.zeros(n)
        for (rows, _, _, a, pi), g, q in zip(self.stages, policy, tables, strict=True):
            hazard, departs = np.zeros(n), np.zeros(n, bool)
            hazard[rows], departs[rows] = np.where(g[rows], 1 - pi, pi), a != g[rows]
            survival = survival * (1 - hazard)
            if method in ("aipwe", "dr"):
                total += consistent * (departs - hazard) / survival * np.where(g, q[1], q[0])
            consistent &= ~departs
        weights = consistent / survival
        if method == "normalised":
            weights /= weights.mean() or np.nan
        return total + weights * self.y


def cuts(values):
    """One threshold in each cell between, below and above the observed values."""
    distinct = np.unique(values[~np.isnan(values)])
    return np.r_[-np.inf, (distinct[1:] + distinct[:-1]) / 2, np.inf]
