"""The RegScore paper's Table 2: PLR and PRS beside other methods, each with the same budget."""

from copy import copy
from functools import partial

import numpy as np
import torch
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import f1_score
from sklearn.tree import DecisionTreeRegressor

import competing_networks as competitors
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.tip.cohort_images import read_cohort_images
from barocard_training.tip.config import ARCHITECTURES, TipConfig
from barocard_training.tip.distributed import DistributedContext
from barocard_training.tip.image_reader import ImageReader
from barocard_training.tip.member import PRETRAINING, MemberTrainer, TrainingRun, compute_totals
from common import print_header, print_row, run_studies
from images import make_synthetic_cohort
from real_images import read_image_table

SEED = 0
ARCHITECTURE = ARCHITECTURES["small"]._replace(member_count=1)
EPOCHS = 20
PATIENT_COUNT = 600
THRESHOLD_MMHG = 25


class Comparison:
    """One split of a cohort. Every network has the same encoder, optimizer and epochs."""

    def __init__(self, cohort, images, preprocessing, is_test):
        config = TipConfig(image="image", epochs=EPOCHS, seed=SEED)
        run = TrainingRun(cohort, images, preprocessing, config, ARCHITECTURE, DistributedContext())
        self.train_run, self.test_run = (
            run._replace(cohort=cohort.select_rows(mask), images=images[mask])
            for mask in (~is_test, is_test)
        )
        self.member = MemberTrainer(self.train_run)
        self.inputs = self.member.build_encoder_inputs()
        self.table = competitors.TableVector([len(feature.levels) for feature in cohort.features])

    def build_test_tensors(self, inputs):
        member = copy(self.member)
        member.run = self.test_run
        return member.build_tensors(inputs, np.ones(len(self.test_run.images), bool))

    def predict_test_rows(self, network, inputs, scale):
        totals = compute_totals(network.cpu().eval(), self.build_test_tensors(inputs))
        return scale.restore(totals).numpy()

    def run_table_model(self, estimator):
        train_data = self.member.build_tensors(self.inputs, self.member.split.train_mask)
        estimator.fit(self.table(train_data.cells).numpy(), train_data.y.numpy())
        test_vectors = self.table(self.build_test_tensors(self.inputs).cells).numpy()
        return self.member.scale.restore(estimator.predict(test_vectors))

    def run_head(self, head):
        config = self.train_run.config.model_copy(update={"head": head})
        fitted = MemberTrainer(self.train_run._replace(config=config)).fit()
        return self.predict_test_rows(fitted.network, fitted.inputs, fitted.network.scale)

    def run_fusion(self, network_class):
        image_encoder = self.member.build_image_encoder()
        position_count = image_encoder(torch.from_numpy(self.train_run.images[:2])).shape[1]
        return self.fine_tune(network_class(image_encoder, self.table, position_count))

    def run_image_only(self, pretraining_class=None):
        network = competitors.ImageRegressor(self.member.build_image_encoder(), self.table)
        stage = self.build_pretraining_stage()
        if pretraining_class is competitors.SimClrPretraining:  # it draws both views itself
            pretraining = pretraining_class(network, stage.augment)
            self.pretrain(pretraining, stage._replace(augment=lambda images: images))
        elif pretraining_class:
            self.pretrain(pretraining_class(network), stage)
        return self.fine_tune(network)

    def run_vime(self):
        network = competitors.TableRegressor(self.table)
        self.pretrain(competitors.VimePretraining(network), self.build_pretraining_stage())
        return self.fine_tune(network)

    def build_pretraining_stage(self):
        epochs, rate = ARCHITECTURE.pretraining_epochs, ARCHITECTURE.pretraining_learning_rate
        return self.member.build_stage(PRETRAINING, epochs, rate)

    def pretrain(self, module, stage):
        data = self.member.build_tensors(self.inputs, self.member.split.pretraining_mask)
        self.member.run_stage(module, data, stage)

    def fine_tune(self, network):
        build_tensors, split = partial(self.member.build_tensors, self.inputs), self.member.split
        train_data, validation_data = map(build_tensors, (split.train_mask, split.validation_mask))
        self.member.fine_tune(network, train_data, validation_data)
        return self.predict_test_rows(network, self.inputs, self.member.scale)

    def list_methods(self):
        """Return each method's name, its inputs to pre-training and to fine-tuning, and its run."""
        table_models = {
            "Decision tree": DecisionTreeRegressor(random_state=SEED),
            "Linear regression": LinearRegression(),
            "Gradient boosting": GradientBoostingRegressor(random_state=SEED),
            "Random forest": RandomForestRegressor(random_state=SEED),
        }
        return [
            *(
                (name, "", "T", partial(self.run_table_model, model))
                for name, model in table_models.items()
            ),
            ("Image encoder", "", "I", self.run_image_only),
            ("SimCLR", "I", "I", partial(self.run_image_only, competitors.SimClrPretraining)),
            ("DAFT", "", "IT", partial(self.run_fusion, competitors.Daft)),
            ("TabMixer", "", "IT", partial(self.run_fusion, competitors.TabMixer)),
            ("VIME", "T", "T", self.run_vime),
            ("TabAttention", "", "IT", partial(self.run_fusion, competitors.TabAttention)),
            ("MMCL", "IT", "I", partial(self.run_image_only, competitors.MmclPretraining)),
            ("TIP", "IT", "IT", partial(self.run_head, "plain")),
            ("PLR", "IT", "IT", partial(self.run_head, "plr")),
            ("PRS", "IT", "IT", partial(self.run_head, "prs")),
        ]

    def print_table(self, threshold=None):
        y = self.test_run.cohort.y
        class_metrics = ["Accuracy", "F1"] if threshold else []
        print_header("Method", "Pre-training", "Fine-tuning", "MAE", "R", *class_metrics)
        for *labels, run_method in self.list_methods():
            with self.train_run.context.deterministic_mode():
                torch.manual_seed(SEED)
                estimates = run_method()
            cells = [
                f"{np.abs(estimates - y).mean():.2f}",
                f"{np.corrcoef(estimates, y)[0, 1]:.3f}",
            ]
            if threshold:
                is_case, is_flagged = y > threshold, estimates > threshold
                accuracy = np.mean(is_case == is_flagged)
                cells += [f"{accuracy:.1%}", f"{f1_score(is_case, is_flagged):.1%}"]
            print_row(*labels, *cells)


def synthetic():
    """Mean pulmonary artery pressure in the synthetic cohort, with every fifth patient held out."""
    data = make_synthetic_cohort(PATIENT_COUNT, ARCHITECTURE.field_of_view_mm)
    cohort = data.build_cohort(data.features, data.table["mpap"])
    comparison = Comparison(cohort, data.images, data.preprocessing, data.is_test)
    comparison.print_table(THRESHOLD_MMHG)


def hc18():
    """Fetal head circumference, with every fifth examination held out."""
    table = read_image_table("hc18")
    images = read_cohort_images(ImageReader(ImageColumn(table, "image")), range(len(table)))
    training_input = TrainingInput.from_arrays(table[["pixel_size_mm"]], table.hc_mm, table.exam)
    is_test = (table.exam % 5 == 0).to_numpy()
    cohort = prepare_cohort(training_input)
    Comparison(cohort, images.stack_pixels(), images.preprocessing, is_test).print_table()


if __name__ == "__main__":
    run_studies(synthetic, hc18)
